"""Any solver that Pyomo's `SolverFactory` knows."""

from __future__ import annotations

import logging
from functools import partial
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.log import LoggingIntercept

from pyomo_opcost.arrays import INF
from pyomo_opcost.program import Feature, StandardForm
from pyomo_opcost.program.pyomo_model import scaled_to_pyomo
from pyomo_opcost.solvers.base import Settings, Solution, Solver, SolverChoiceError, Termination
from pyomo_opcost.solvers.scip import SAFEGUARDS

_Condition = pyo.TerminationCondition
_CONVEX = {Feature.QUADRATIC_OBJECTIVE, Feature.QUADRATIC_ROW}
_ANY = set(Feature) - {Feature.SMOOTH}

# Family: what it takes, its time-limit option, its absolute-gap option, and other options.
# A family that takes non-convex models is listed only if it solves them globally.
_FAMILIES: dict[str, tuple[set[Feature], str, str, dict[str, Any]]] = {
    "gurobi": (
        _ANY - {Feature.NONLINEAR},
        "TimeLimit",
        "MIPGapAbs",
        {
            "MIPGap": 0,
            "NonConvex": 2,
            "FeasibilityTol": 1e-9,
            "OptimalityTol": 1e-9,
            "IntFeasTol": 1e-9,
            "BarQCPConvTol": 1e-9,
        },
    ),
    "cplex": (
        _CONVEX | {Feature.INTEGER, Feature.SOS},
        "timelimit",
        "mip_tolerances_absmipgap",
        {"mip_tolerances_mipgap": 0, "barrier_qcpconvergetol": 1e-9},
    ),
    # Pyomo's direct interface to SCIP hangs once SCIP's log fills a pipe.
    "scip": (
        _ANY,
        "limits/time",
        "limits/absgap",
        {"display/verblevel": 0, "numerics/feastol": 1e-8, **SAFEGUARDS},
    ),
    "baron": (_ANY - {Feature.SOS}, "MaxTime", "EpsA", {"EpsR": 0}),
    "highs": ({Feature.INTEGER}, "time_limit", "mip_abs_gap", {"mip_rel_gap": 0}),
    "cbc": ({Feature.INTEGER, Feature.SOS}, "sec", "allowableGap", {}),
    "glpk": ({Feature.INTEGER}, "tmlim", "", {}),
    "ipopt": (_CONVEX, "max_cpu_time", "", {"tol": 1e-10}),
}


def pyomo_solver(name: str) -> Solver:
    if name not in pyo.SolverFactory:
        raise SolverChoiceError(
            f"Pyomo knows no solver named {name!r}. Use 'highs', 'scip' or 'clarabel', which "
            "come with this library, or leave `solver` out."
        )
    with LoggingIntercept(level=logging.ERROR):
        available = pyo.SolverFactory(name).available(exception_flag=False)
    if not available:
        raise SolverChoiceError(
            f"The solver {name!r} is not installed. Install it or leave `solver` out."
        )
    family = next((family for family in _FAMILIES if family in name), None)
    takes = _FAMILIES[family][0] if family else _ANY
    return Solver(name, frozenset(takes), partial(_run, name, family))


def _run(name: str, family: str | None, form: StandardForm, settings: Settings) -> Solution:
    model, solver = scaled_to_pyomo(form), pyo.SolverFactory(name)
    if family in ("gurobi", "cplex") and form.features() - _CONVEX:
        # With no integer variable, Gurobi's and CPLEX's interfaces give the incumbent as the bound.
        model.whole = pyo.Var(domain=pyo.Binary)
        model.whole_is_zero = pyo.Constraint(expr=model.whole <= 0)
    for option, value in {**_options(family, settings), **settings.options}.items():
        solver.options[option] = value
    try:
        if name.endswith("_persistent"):
            solver.set_instance(model)
        results = solver.solve(model, tee=settings.tee, load_solutions=False)
    except Exception as error:  # each interface raises its own kinds
        raise SolverChoiceError(f"The solver {name!r} failed: {error}") from error
    condition = results.solver.termination_condition
    if condition == _Condition.infeasible:
        return Solution(Termination.INFEASIBLE)
    if condition == _Condition.unbounded:  # it may still come with a "feasible" point
        return Solution(Termination.UNBOUNDED)
    if not len(results.solution):
        return Solution(Termination.STOPPED)
    with LoggingIntercept(level=logging.ERROR):
        model.solutions.load_from(results)
    x = np.clip([variable.value or 0.0 for variable in model.x.values()], form.lower, form.upper)
    optimal = condition == _Condition.optimal
    termination = Termination.OPTIMAL if optimal else Termination.STOPPED
    if form.features() <= _CONVEX:
        return Solution(termination, x, form.objective(x) if optimal else -INF)
    # A local solver also says "optimal", so only a known global solver's bound counts.
    bound = results.problem.lower_bound if family else None
    return Solution(termination, x, -INF if bound is None else float(bound))


def _options(family: str | None, settings: Settings) -> dict[str, Any]:
    if family is None:
        return {}
    _, time_option, gap_option, options = _FAMILIES[family]
    options = dict(options)
    if gap_option:
        options[gap_option] = settings.rel_gap / 10
    if settings.seconds_left < INF:
        seconds = settings.seconds_left
        options[time_option] = int(np.ceil(seconds)) if family == "glpk" else seconds
    return options
