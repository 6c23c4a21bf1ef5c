"""The C1 that goes with a loss slack or a budget: the price of W in units of loss."""

from __future__ import annotations

from pyomo_opcost.formulations import Goal
from pyomo_opcost.methods.response import respond
from pyomo_opcost.methods.search import Point, Search

_STEP = 1e-4


def matching_c1(search: Search, goal: Goal, point: Point) -> float | None:
    """−d(rise)/dW along the frontier through the point, by a central difference.

    Only pieces already known are used, so the policy is not solved again.
    """
    instance, settings = search.instance, search.settings.auxiliary()
    if point.rise <= 0 and goal.is_budget:
        return 0.0
    usable = instance.has_pieces and search.space.convex and not search.space.links
    if not (usable and point.finite and point.rise > 0) or settings.expired:
        return None
    if goal.is_extreme and point.rise < goal.max_rise * (1 - 1e-6):
        return None  # the slack is not used up, so no finite weight leads here
    envelope = instance.is_upper_envelope(goal.side)
    pieces = search.pieces if envelope else [search.piece_at(point)]
    values = []
    for sign in (-1, 1):
        nearby = Goal.extreme(goal.side, point.rise * (1 + sign * _STEP))
        values.append(
            respond(search, nearby, pieces, settings, walls=search.walls, near=point).bound
        )
    fall = values[0] - values[1]
    return 2 * _STEP * point.rise / fall if 1e-13 * abs(point.value) < fall < float("inf") else None
