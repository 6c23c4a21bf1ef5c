"""The C1 that goes with a loss slack or a budget: the price of W in units of loss."""

from __future__ import annotations

from pyomo_opcost.errors import SolverError
from pyomo_opcost.formulations import Goal
from pyomo_opcost.search.evaluator import Evaluator
from pyomo_opcost.search.pool import Point
from pyomo_opcost.search.response import respond
from pyomo_opcost.tolerances import GAP, ROUNDING

_STEP = 1e-4


def matching_c1(evaluator: Evaluator, goal: Goal, point: Point) -> float | None:
    """−d(rise)/dW along the frontier through the point, by a central difference.

    Only pieces already known are used, so the policy is not solved again.
    """
    structure, settings = evaluator.structure, evaluator.settings.auxiliary()
    if point.rise <= 0 and goal.is_budget:
        return 0.0
    usable = structure.has_pieces and evaluator.space.convex and not evaluator.space.links
    if not (usable and point.finite and point.rise > 0) or settings.expired:
        return None
    if goal.is_extreme and point.rise < goal.max_rise * (1 - GAP):
        return None  # the slack is not used up, so no finite weight leads here
    envelope = structure.is_upper_envelope(goal.side)
    pieces = evaluator.pool.pieces if envelope else [point.piece]
    values, walls = [], evaluator.pool.walls
    for sign in (-1, 1):
        nearby = Goal.extreme(goal.side, point.rise * (1 + sign * _STEP))
        try:
            found = respond(evaluator, nearby, pieces, settings, walls=walls, near=point)
        except SolverError:
            return None
        values.append(found.bound)
    fall = values[0] - values[1]
    return (
        2 * _STEP * point.rise / fall
        if 10 * ROUNDING * abs(point.value) < fall < float("inf")
        else None
    )
