"""How fast W can fall as the model moves away from the best fit.

Let S be the models whose loss rises by at most s, and take a model γ ≥ 1 times as far out as the
edge of S. A convex loss has risen there by at least γ·s, and squared loss by γ²·s. Each bound here
says W ≥ base − γ·fall(S), with γ² in place of γ under the square link. So once s exceeds both
c1·fall(S) and the incumbent's lead over `base` plus that, no model outside S can be optimal.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.formulations import OPTIMISTIC, Region
from pyomo_opcost.methods.search import Point, Search
from pyomo_opcost.methods.slopes import exposure_range, slopes_in_z
from pyomo_opcost.policy import Cell, Policy, PolicySolver
from pyomo_opcost.policy.intervals import safe_value
from pyomo_opcost.policy.variants import homogeneous, negated, relaxed, without_predicted_rows
from pyomo_opcost.regression import Box
from pyomo_opcost.regression.support import over_box

_STEPS = 16  # an integer policy grows in whole steps; finer steps waste less by rounding up


@dataclass(frozen=True)
class Growth:
    base: float
    fall: Callable[[Region], float]


def growth_bounds(search: Search, side: int, known: Point) -> list[Growth]:
    """Every bound that applies. `known` is any model with a best policy."""
    instance, policy, space = search.instance, search.policy, search.space
    start = space.predictions(np.zeros(space.size))
    if instance.is_upper_envelope(side):
        piece = search.piece_at(known)
        return [_lipschitz(search, side * piece(start), np.abs(piece.gradient))]
    bounds, family = [], instance.family(side)
    if family is not None and search.nominal.finite:
        base = search.nominal.decision.bound if side == OPTIMISTIC else -search.nominal.value
        slopes = slopes_in_z(search, side)
        if space.links:
            bounds.append(_lipschitz(search, base, _steepest(search, family)))
        elif slopes is not None:
            bounds.append(Growth(base, lambda region: _greatest_fall(slopes, region.z)))
    if policy.cell is Cell.OBJECTIVE:
        return bounds
    loose = relaxed(without_predicted_rows(policy if side == OPTIMISTIC else negated(policy)))
    base = PolicySolver(loose).solve(start, search.settings.auxiliary().with_grace()).value
    if base > -INF:
        bounds.append(_lipschitz(search, base, _steepest(search, loose)))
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
        return [_lipschitz(search, base, np.abs(decision.gradient))]

    def fall(region: Region) -> float:
        """The nominal policy, plus whole multiples of a change that absorbs any step in ŷ."""
        step = _reach(search, region) / _STEPS
        return (_STEPS + 1) * max(safe_value(homogeneous(policy), -step, step, settings), 0.0)

    return [Growth(-search.nominal.value, fall)] if search.nominal.finite else []


def _steepest(search: Search, policy: Policy) -> Array:
    """The greatest |∂V/∂ŷ| of each prediction, for predictions in the objective."""
    axes = sparse.eye_array(len(policy.offset_slope), format="csc")
    return exposure_range(policy, axes, search.settings).reach


def _lipschitz(search: Search, base: float, steepness: Array) -> Growth:
    def fall(region: Region) -> float:
        reach = _reach(search, region)
        both = (steepness > 0) & (reach > 0)
        return float(steepness[both] @ reach[both])

    return Growth(base, fall)


def _reach(search: Search, region: Region) -> Array:
    """A bound on |ŷ − ŷ(0)| at the edge of the region that scales as the module's note says."""
    space, reach = search.space, region.change.reach
    for place, link in space.links:
        steepness = link.steepness(space.origin[place])
        with np.errstate(invalid="ignore"):
            far = reach[place] * (steepness + link.curvature * reach[place])
        reach[place] = np.nan_to_num(far, nan=INF, posinf=INF)
        if link.curvature and not space.is_quadratic:
            reach[place] = INF
    return reach


def _greatest_fall(slopes: Box, z: Box) -> float:
    if np.any(np.isinf(slopes.reach) & (z.reach > 0)):
        return INF
    each = [over_box(np.diag(np.nan_to_num(-end)), z) for end in (slopes.low, slopes.high)]
    return float(np.maximum(*each).sum())
