"""How fast W can fall as the model moves away from the best fit.

Let S be the models whose loss rises by at most s, and take a model whose loss rises by γ·s, γ ≥ 1.
The loss is convex, so that model lies at most γ times as far out as the edge of S. Each bound here
says W ≥ base − γ·fall(S). So once s exceeds both c1·fall(S) and the incumbent's lead over `base`
plus that, no model outside S can be optimal.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.formulations import OPTIMISTIC, Region
from pyomo_opcost.methods.search import Point, Search
from pyomo_opcost.methods.slopes import slopes_in_predictions, slopes_in_z
from pyomo_opcost.policy import Cell, PolicySolver
from pyomo_opcost.policy.intervals import safe_value
from pyomo_opcost.policy.variants import homogeneous, negated, relaxed, without_predicted_rows
from pyomo_opcost.regression import Box
from pyomo_opcost.regression.sets.support import square_per_rise

_STEPS = 16  # an integer policy grows in whole steps; finer steps waste less by rounding up


@dataclass(frozen=True)
class Growth:
    base: float
    fall: Callable[[Region, float], float]
    """From the bounds on S, and s."""


def growth_bounds(search: Search, side: int, known: Point) -> list[Growth]:
    """Every bound that applies. `known` is any model with a best policy."""
    instance, policy, space = search.instance, search.policy, search.space
    start = space.predictions(np.zeros(space.size))
    if instance.is_upper_envelope(side):
        piece = search.piece_at(known)
        slope = side * piece.gradient
        return [_lipschitz(search, side * piece(start), Box(slope, slope))]
    bounds, family = [], instance.family(side)
    if family is not None and search.nominal.finite:
        base = search.nominal.decision.bound if side == OPTIMISTIC else -search.nominal.value
        slopes = slopes_in_z(search, side)
        if space.links:
            bounds.append(_lipschitz(search, base, slopes_in_predictions(search, family)))
        elif slopes is not None:
            bounds.append(Growth(base, lambda region, _: _greatest_fall(slopes, region.z)))
    if policy.cell is Cell.OBJECTIVE:
        return bounds
    loose = relaxed(without_predicted_rows(policy if side == OPTIMISTIC else negated(policy)))
    base = PolicySolver(loose).solve(start, search.settings.auxiliary().with_grace()).value
    if base > -INF:
        bounds.append(_lipschitz(search, base, slopes_in_predictions(search, loose)))
    if policy.cell is Cell.RHS:
        bounds += _right_hand_sides(search, side, known, start)
    return bounds


def _right_hand_sides(search: Search, side: int, known: Point, start: Array) -> list[Growth]:
    policy, settings = search.policy, search.settings.auxiliary().with_grace()
    if side == OPTIMISTIC:  # one dual solution of the relaxation bounds V everywhere
        decision = PolicySolver(relaxed(policy)).solve(known.predictions, settings)
        if decision.gradient is None:
            return []
        base = decision.value + float(decision.gradient @ (start - known.predictions))
        return [_lipschitz(search, base, Box(decision.gradient, decision.gradient))]

    def fall(region: Region, level: float) -> float:
        """The nominal policy, plus whole multiples of a change that absorbs any step in ŷ."""
        change = _change(search, region, level)
        cost = safe_value(homogeneous(policy), change.low / _STEPS, change.high / _STEPS, settings)
        return (_STEPS + 1) * max(cost, 0.0)

    return [Growth(-search.nominal.value, fall)] if search.nominal.finite else []


def _lipschitz(search: Search, base: float, slopes: Box) -> Growth:
    return Growth(base, lambda region, s: _greatest_fall(slopes, _change(search, region, s)))


def _change(search: Search, region: Region, level: float) -> Box:
    """Bounds on ŷ − ŷ(0) at the edge of the region that scale as the module's note says."""
    space, low, high = search.space, region.change.low.copy(), region.change.high.copy()
    for place, link in space.links:
        steepness, reach = link.steepness(space.origin[place]), region.change.reach[place]
        if link.curvature:
            low[place] = -_product(steepness, reach)
            high[place] = link.curvature * level * square_per_rise(space)[place] - low[place]
        else:  # the other links rise with f
            low[place], high[place] = steepness * low[place], steepness * high[place]
    return Box(low, high)


def _greatest_fall(slopes: Box, change: Box) -> float:
    corners = [
        _product(-s, c) for s in (slopes.low, slopes.high) for c in (change.low, change.high)
    ]
    return float(np.max(corners, axis=0).sum())


def _product(first: Array, second: Array) -> Array:
    """With 0·∞ = 0."""
    return np.asarray(np.where(second == 0, 0.0, first) * np.where(first == 0, 0.0, second))
