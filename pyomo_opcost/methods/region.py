"""Derives the bounds on the model that a global solver needs. None is ever guessed."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pyomo_opcost.arrays import INF
from pyomo_opcost.errors import UnsupportedModelError
from pyomo_opcost.formulations import OPTIMISTIC, Goal, Region
from pyomo_opcost.methods.cuts import unbounded_model
from pyomo_opcost.methods.growth import growth_bounds
from pyomo_opcost.methods.runaway import runs_away
from pyomo_opcost.methods.search import Point, Search
from pyomo_opcost.policy.intervals import greatest_value, least_value
from pyomo_opcost.regression.sets.support import enclose

_SLACK = 1 + 1e-4  # keeps the incumbent well inside its own region


def region_at(search: Search, side: int, level: float) -> Region:
    """Bounds over the models whose loss rises by at most `level`."""
    z, change = enclose(search.space, level, search.settings)
    box, policy = search.space.linked(change), search.policy
    if side == OPTIMISTIC:
        least = least_value(policy, box.low, box.high, search.settings)
    else:
        least = -greatest_value(policy, box.low, box.high, search.settings)
    return Region(z, change, least - 1e-7 * abs(least) if least < INF else -INF)


def derive_region(
    search: Search, goal: Goal, steepest_fall: Callable[[float], float] | None = None
) -> Region:
    """Bounds that hold for an optimal model, as tight as the incumbent allows.

    `steepest_fall` gives the exact fall of W over a level, for when the quick bounds are too loose.
    """
    if goal.is_extreme:
        return region_at(search, goal.side, goal.max_rise)
    incumbent = search.best(goal)
    assert incumbent is not None
    score = goal.score(incumbent.rise, incumbent.value)
    if goal.is_budget:
        return region_at(search, goal.side, max(score, 0.0) * _SLACK)
    region, level = region_at(search, goal.side, INF), INF
    grown = _outgrown_level(search, goal, incumbent, region, steepest_fall)
    for _ in range(20 if search.space.is_quadratic else 3):
        tighter = min(grown, max(score - goal.value_weight * region.least_value, 0.0) * _SLACK)
        if not tighter < 0.9 * level or search.settings.expired:
            break
        region, level = region_at(search, goal.side, tighter), tighter
    if not region.finite and runs_away(search, goal, incumbent.z):
        raise unbounded_model(search)
    return region


def _outgrown_level(
    search: Search,
    goal: Goal,
    incumbent: Point,
    whole: Region,
    steepest_fall: Callable[[float], float] | None,
) -> float:
    """A level beyond which the loss outgrows anything the policy can gain, or ∞."""
    space, c1 = search.space, goal.value_weight
    if not space.convex or (whole.least_value > -INF and not space.is_quadratic):
        return INF
    bounds, score = (
        growth_bounds(search, goal.side, incumbent),
        goal.score(incumbent.rise, incumbent.value),
    )
    level, best_ratio = max(incumbent.rise, 1e-4 * search.denominator(goal, incumbent)), INF
    # Each level costs a loss that is not quadratic some solves, so it takes longer strides.
    stride = 1.3 if space.is_quadratic else 4.0
    for _ in range(60):
        region = Region(*enclose(space, level, search.settings))
        needs = [c1 * g.fall(region, level) + max(score - c1 * g.base, 0.0) for g in bounds]
        need = min(needs, default=INF)
        if level < need < INF and need / level > 0.8 * best_ratio and steepest_fall is not None:
            need = c1 * steepest_fall(level)
        if need <= level:
            return level * _SLACK
        if need == INF or level > 1e12 * space.loss_size or search.settings.expired:
            break
        best_ratio = min(best_ratio, need / level)
        level = float(np.clip(stride * need, 1.5 * level, 100 * level))
    return INF


def without_bounds() -> UnsupportedModelError:
    return UnsupportedModelError(
        "No bound on the predictions follows from this problem, and a proof needs one: the "
        "policy's value may move faster than the loss grows. Give the policy's variables finite "
        "bounds, lower c1, or pass `radius` (with fit_intercept=False and a column of ones, as the "
        "ball leaves the intercept free). cost_range with a small slack needs none of these."
    )
