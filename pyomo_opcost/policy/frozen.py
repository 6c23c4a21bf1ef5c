"""Refuses a model in which Pyomo has already replaced a predicted Param by its placeholder.

That leaves no trace in the expressions. So the rules that mention the Param are run again, and
watched for whether they ask for its value. What was computed outside any rule cannot be seen.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Any

import pyomo.environ as pyo
from pyomo.core.base.param import ParamData
from pyomo.core.expr import identify_mutable_parameters, identify_variables
from pyomo.gdp import Disjunct

from pyomo_opcost.errors import UnsupportedModelError
from pyomo_opcost.policy.terms import Expander

_RULES = {
    pyo.Param: ("_rule", "_default"),
    pyo.Set: ("_init_values", "_filter"),
    pyo.Var: ("_rule_bounds",),
    pyo.Expression: ("_rule",),
    pyo.Constraint: ("_rule",),
    pyo.Objective: ("_rule",),
}
_ASKING = {"value", "extract_values", "extract_values_sparse"}
_FUNCTION = "give Problem the function that builds the model"


def refuse_frozen(block: Any, expander: Expander) -> None:
    """`expander` has read the block."""
    _refuse_derived(block, expander)
    _refuse_transformed(block, expander)


def _refuse_derived(block: Any, expander: Expander) -> None:
    # A Param that is computed from a predicted one matters only once something uses it.
    sources = {id(param): param for param in expander.homes if _has_values(param)}
    derived: set[int] = set()

    def is_source(param: Any) -> bool:
        return expander.number(param) is not None or id(param.parent_component()) in derived

    inside = {id(each) for each in block.component_objects(tuple(_RULES), active=True)}
    components = [
        each
        for kind in _RULES
        for each in block.model().component_objects(kind)
        if id(each) in inside or id(each) in expander.constants or kind in (pyo.Param, pyo.Set)
    ]
    for component in components if sources else []:
        if id(component) in sources or component.is_reference():
            continue
        runs = list(_reruns(component, sources))
        read = _first_read(runs, is_source) if runs else None
        if read is None:
            continue
        is_param = component.ctype is pyo.Param
        if is_param and component.mutable and id(component) not in expander.constants:
            sources[id(component)] = component
            derived.add(id(component))
            continue
        cure = "Declare it as an Expression" if is_param else "Use the Param itself, not its value"
        raise UnsupportedModelError(
            f"{component.ctype.__name__} {component.name} was computed from the value that "
            f"{read.name} had when the model was built, so it would not follow the forecast. "
            f"{cure}, or {_FUNCTION}."
        )


def _has_values(param: Any) -> bool:
    return any(entry(exception=False) is not None for entry in param.sparse_values())


def _reruns(component: Any, sources: dict[int, Any]) -> Iterator[Callable[[], object]]:
    """A call for each entry of each rule of the component that could have read a source."""
    kind, parent = component.ctype, component.parent_block()
    for attribute in _RULES[kind]:
        if (rule := getattr(component, attribute, None)) is None:
            continue
        function = rule
        for wrapper in ("_init", "_initializer", "_fcn"):
            function = getattr(function, wrapper, function)
        if type(function).__module__.startswith("pyomo."):  # a table, which may hold expressions
            if kind is not pyo.Param:
                continue
        else:
            names, objects = _mentions(function)
            named = any(id(p) in objects or p.local_name in names for p in sources.values())
            if not named or (kind in (pyo.Constraint, pyo.Objective) and not names & _ASKING):
                continue
        for index in component.sparse_keys() if kind is pyo.Param else component.keys():
            if attribute == "_filter":
                members = (m if isinstance(m, tuple) else (m,) for m in component[index])
                yield from (partial(rule, parent, index, *member) for member in members)
            else:
                yield partial(_result, kind, rule, parent, index)


def _result(kind: Any, rule: Any, parent: Any, index: Any) -> object:
    """What Pyomo made of the rule's result."""
    result = rule(parent, index)
    if kind is not pyo.Param:
        return list(result) if inspect.isgenerator(result) or kind is pyo.Set else result
    return pyo.value(result[index] if isinstance(result, dict) else result, exception=False)


def _mentions(function: Any) -> tuple[set[object], set[int]]:
    """The names in the code of a function and of the user's that it calls, and what it captures."""
    names: set[object] = set()
    objects: set[int] = set()
    pending = [function]
    while pending:
        if id(thing := pending.pop()) in objects:
            continue
        objects.add(id(thing))
        if isinstance(thing, partial):
            pending += [thing.func, *thing.args, *thing.keywords.values()]
        elif inspect.ismethod(thing):
            pending += [thing.__self__, thing.__func__]
        elif inspect.isfunction(thing) and not str(thing.__module__).startswith("pyomo."):
            own: set[object] = set()
            codes = [thing.__code__]
            for code in codes:
                own.update(code.co_names, (c for c in code.co_consts if isinstance(c, str)))
                codes += filter(inspect.iscode, code.co_consts)
            names |= own
            pending += [value for name, value in thing.__globals__.items() if name in own]
            pending += thing.__defaults__ or ()
            for cell in thing.__closure__ or ():
                with suppress(ValueError):  # it is empty
                    pending.append(cell.cell_contents)
        elif not type(thing).__module__.startswith(("pyomo.", "pandas", "numpy", "builtins")):
            pending += [value for name, value in vars(type(thing)).items() if name in names]
        if thing is pyo.value:
            names.add("value")
    return names, objects


def _first_read(runs: Iterable[Callable[[], object]], is_source: Callable[[Any], bool]) -> Any:
    """The first source whose value one of the calls asks for."""
    read, asking = [], ParamData.__call__.__code__

    def watch(frame: Any, event: str, _: object) -> None:
        if event == "call" and frame.f_code is asking and is_source(frame.f_locals["self"]):
            read.append(frame.f_locals["self"])

    def run_all() -> None:
        sys.setprofile(watch)
        for run in runs:
            with suppress(Exception):  # a rule that no longer runs shows nothing
                run()
            if read:
                return

    with ThreadPoolExecutor(1) as thread:  # a thread of its own leaves the user's profiler alone
        thread.submit(run_all).result()
    return read[0] if read else None


def _refuse_transformed(block: Any, expander: Expander) -> None:
    """gdp.hull writes variables' bounds into rows, and gdp.bigm estimates M, as plain numbers."""

    def predicted(*expressions: Any) -> list[Any]:
        params = (p for e in expressions if e is not None for p in identify_mutable_parameters(e))
        return [p for p in params if isinstance(p, ParamData) and expander.number(p) is not None]

    @cache
    def placeholders() -> dict[float, Any]:
        return {p(exception=False): p for home in expander.homes for p in home.sparse_values()}

    def former_bounds(x: Any) -> list[Any]:
        """gdp.hull overwrites them too. One that was set later shows only by its value."""
        rule = x.parent_component()._rule_bounds
        declared = [] if rule is None else list(rule(x.parent_block(), x.index()))
        usual = {
            None,
            *x.domain.bounds(),
            *(pyo.value(b, False) for b in declared if b is not None),
        }
        return [x.lower, x.upper, *declared, *map(placeholders().get, set(x.bounds) - usual)]

    for disjunct in block.component_data_objects(Disjunct, descend_into=(pyo.Block, Disjunct)):
        if (result := disjunct.transformation_block) is None:
            continue
        how = result.parent_block().local_name
        for row in disjunct.component_data_objects(pyo.Constraint):
            if "_bigm_" in how and not _has_estimated_m(row):
                continue
            keeps_sides = "_bigm_" in how or "_hull_" in how
            places = [(f"Constraint {row.name}", predicted(row.body if keeps_sides else row.expr))]
            for x in identify_variables(row.expr, include_fixed=False):
                bounds = former_bounds(x) if "_hull_" in how else [x.lower, x.upper]
                places.append((f"a bound of Var {x.name}", predicted(*bounds)))
            for place, params in places:
                if params:
                    raise UnsupportedModelError(
                        f"{params[0].name} is in {place}, and transforming Disjunct "
                        f"{disjunct.name} wrote the value that it had then into the new rows. "
                        f"Instead, {_FUNCTION} and transforms it, or pass gdp.bigm a `bigM`."
                    )


def _has_estimated_m(row: Any) -> bool:
    try:
        sides = pyo.TransformationFactory("gdp.bigm").get_M_value_src(row)
    except KeyError:  # it was deactivated, and so never transformed
        return False
    return any(value is not None and source is None for value, source, _ in sides)
