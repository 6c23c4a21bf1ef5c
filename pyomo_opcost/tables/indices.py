"""The order in which a Pyomo component is read, which is the same on every run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pyomo.common.sorting import sorted_robust
from pyomo.core.kernel.base import ICategorizedObject
from pyomo.environ import Block

from pyomo_opcost.errors import UnsupportedModelError


def refuse_kernel(thing: Any) -> None:
    if isinstance(thing, ICategorizedObject):
        raise UnsupportedModelError(
            f"This {type(thing).__name__} belongs to pyomo.kernel, whose models cannot be read. "
            "Write the model with pyomo.environ: ConcreteModel, Var, Constraint and Objective."
        )


def is_ordered(component: Any) -> bool:
    # Pyomo calls a product of ordered sets unordered, though it runs through it in order.
    index = component.index_set()
    return not index.isfinite() or all(part.isordered() for part in index.subsets())


def in_order(component: Any, indices: Any) -> list[Any]:
    """An unordered set, such as Pyomo makes of a pandas Index, follows Python's random hashes."""
    return list(indices if is_ordered(component) else sorted_robust(indices))


def active_members(block: Any, kind: Any) -> Iterator[Any]:
    """Each active member of the components of one kind, in the block and below it, once."""
    seen = set()  # a Reference shows a member a second time
    for member in _members(block, kind):
        if id(member) not in seen:
            seen.add(id(member))
            yield member


def _members(block: Any, kind: Any) -> Iterator[Any]:
    yield from _own_members(block, kind)
    for inner in _own_members(block, Block):
        yield from _members(inner, kind)


def _own_members(block: Any, kind: Any) -> Iterator[Any]:
    for component in block.component_objects(kind, active=True, descend_into=False):
        members = component.values()
        if not is_ordered(component):
            members = [component[index] for index in sorted_robust(component.keys())]
        yield from (member for member in members if member.active)
