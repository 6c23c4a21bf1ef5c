"""Chooses the formulation, the method and the solver, and refuses what none can do."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pyomo_opcost.arrays import INF
from pyomo_opcost.errors import DataError, UnsupportedModelError, listing
from pyomo_opcost.formulations import FORMULATIONS, Formulation, Goal
from pyomo_opcost.formulations.duality import DUALITY
from pyomo_opcost.formulations.envelope import ENVELOPE
from pyomo_opcost.methods.search import Search
from pyomo_opcost.methods.slopes import has_bounded_slopes
from pyomo_opcost.policy import Cell
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.program import Feature, label_text
from pyomo_opcost.solvers import SOLVERS, choose_solver

TIGHTENING = "tightening"
_TIGHTENING_REASON = (
    "only as many terms are non-linear as there are coefficients, so LPs shrink their ranges "
    "until little or nothing is left to branch on"
)


@dataclass(frozen=True)
class Plan:
    method: str
    formulation: Formulation
    solver: str
    reason: str
    needs_bounds: bool


def make_plan(search: Search, goal: Goal, method: str | None) -> Plan:
    named = search.settings.solver
    usable = formulations_for(search, goal.side)
    choices = {formulation.name: formulation for formulation in usable}
    if _can_tighten(search, goal.side):
        choices[TIGHTENING] = usable[0]
    if method is None:
        method = _default(search, goal, list(choices), ours=named is None or named in SOLVERS)
    if method not in choices:
        raise DataError(
            f"method={method!r} does not fit here. Choose from {listing(map(repr, choices))}."
        )
    formulation = choices[method]
    features = set(search.space.features | formulation.features(search.instance))
    if goal.is_extreme and Feature.QUADRATIC_OBJECTIVE in features:
        features.add(Feature.QUADRATIC_ROW)
    needs_bounds = bool(features & {Feature.NONCONVEX, Feature.NONLINEAR}) or not (
        search.instance.is_upper_envelope(goal.side) or goal.side > 0
    )
    reason = _TIGHTENING_REASON if method == TIGHTENING else formulation.summary
    return Plan(method, formulation, choose_solver(features, named).name, reason, needs_bounds)


def formulations_for(search: Search, side: int) -> list[Formulation]:
    """Those that are exact here, the plainest first."""
    usable = [f for f in FORMULATIONS if f.accepts(search.instance, side)]
    if DUALITY in usable and search.policy.cell is Cell.RHS and not _slopes_allow(search, side):
        usable.remove(DUALITY)
    if not usable:
        cross, policy = search.policy.cross, search.policy
        term = int(np.flatnonzero(~policy.integer[cross.column])[0])
        raise UnsupportedModelError(
            f"In {label_text(policy.rows[cross.row[term]])} a prediction multiplies the continuous "
            f"variable {label_text(policy.columns[cross.column[term]])}, and the policy also has "
            "integer variables. The pessimistic side of such a policy has no exact method here. "
            "Make that variable integer, relax the others, or use the optimistic side or robust()."
        )
    return usable


def _default(search: Search, goal: Goal, names: list[str], *, ours: bool) -> str:
    if ours and TIGHTENING in names:
        return TIGHTENING
    if ours and ENVELOPE.name in names and search.instance.is_convex(goal.side):
        return ENVELOPE.name
    return names[0]


def _can_tighten(search: Search, side: int) -> bool:
    space = search.space
    return space.is_quadratic and not space.links and _slopes_allow(search, side)


def _slopes_allow(search: Search, side: int) -> bool:
    """On a large policy this can use up the time. Then no method starts, so any plan will do."""
    if search.settings.deadline < INF and search.instance.family(side) is not None:
        _ = search.nominal  # an answer to fall back on
    try:
        return has_bounded_slopes(search, side)
    except OutOfTimeError:
        return True
