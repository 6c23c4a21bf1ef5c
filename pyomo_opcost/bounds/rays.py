"""Proves that the score falls without limit along one ray of models, z + t·d.

Far out, the change in the predictions is g(t)·e plus terms that grow more slowly, where g is t, t²
or an exponential. Suppose that every row survives the change, with the help of variables that have
no bound. Then V changes as g(t) times a rate, which is the cost of that help plus

- at most what the present policy pays for e, and
- at least the least that any policy pays for e, among those that obey the rows that never slacken.

The loss grows at most as t or t². It is enough that the rate wins, by its order or by its size.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from pyomo_opcost.arrays import INF, Array, Mask, Sparse, norm, product
from pyomo_opcost.formulations import OPTIMISTIC, Goal
from pyomo_opcost.policy import Cell, Policy, PolicySolver
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.policy.variants import homogeneous, relaxed
from pyomo_opcost.regression import Space
from pyomo_opcost.search.evaluator import Evaluator
from pyomo_opcost.search.pool import Point
from pyomo_opcost.tolerances import CANCELLED, CLEARANCE

_NEARLY_ALONG = (0.0, 0.01, 0.1)  # cosines


def falls_for_ever(evaluator: Evaluator, goal: Goal, point: Point) -> bool:
    """True only with a proof. It tries the point's own direction, turned along nearby walls."""
    space, policy = evaluator.space, evaluator.policy
    priced = np.diff(policy.cost_slope.indptr) > 0
    boxed = np.isfinite(policy.upper - policy.lower)[priced].all()
    if policy.cell is Cell.MATRIX or not (boxed and space.convex and point.z.any()):
        return False
    walls = np.vstack([policy.row_slope @ space.design, space.design, np.eye(space.size)])
    walls = walls[walls.any(axis=1)]
    cosines = np.abs(walls @ point.z) / linalg.norm(walls, axis=1) / norm(point.z)
    held = np.eye(space.size)[sum((ball.curvature for ball in space.balls), 0 * point.z) > 0]
    for near in np.unique([cosines <= limit for limit in _NEARLY_ALONG], axis=0):
        along = np.vstack([walls[near] / linalg.norm(walls[near], axis=1, keepdims=True), held])
        d = point.z - along.T @ np.linalg.lstsq(along.T, point.z)[0]
        d = np.where(np.abs(d) > CANCELLED * norm(point.z), d, 0.0)
        if d.any() and _outgrows(evaluator, goal, point, d):
            return True
    return False


def _outgrows(evaluator: Evaluator, goal: Goal, point: Point, d: Array) -> bool:
    space, policy, x = evaluator.space, evaluator.policy, point.decision.x
    assert x is not None
    order, leading, changes = _far_out(space, point.z, _cancelled(space.design, d) * policy.used)
    loss_order, growth = _loss_growth(space, d)
    if not leading.any() or growth == INF or loss_order > order:
        return False
    size = float(np.max(np.abs(leading) / policy.units.prediction))
    leading, growth = leading / size, growth / size * (loss_order == order)
    if any(_absorbing_cost(evaluator, point, change, policy.integer) == INF for change in changes):
        return False
    if goal.side == OPTIMISTIC:
        rate = float(policy.exposure(x) @ leading)
        rate += _absorbing_cost(evaluator, point, leading, policy.integer)
    else:
        rate = -_least_price(evaluator, point, leading, changes)
        rate -= _absorbing_cost(evaluator, point, leading, np.zeros_like(policy.integer))
    return goal.value_weight * (rate + CLEARANCE * policy.units.value) + growth < 0


def _cancelled(rows: Array | Sparse, d: Array) -> Array:
    """rows·d, with exact zeros where its terms cancel."""
    return np.where(np.abs(rows @ d) > CANCELLED * (abs(rows) @ np.abs(d)), rows @ d, 0.0)


def _loss_growth(space: Space, d: Array) -> tuple[int, float]:
    """The power of t, and its factor."""
    rate = float(space.quadratic.slope @ d)
    for fitting, part in zip(space.fittings, space.parts, strict=True):
        spec, sample = fitting.spec, fitting.sample
        rate += spec.lasso * float(np.abs(spec.scaled(fitting.frame.axes) @ d[part]).sum())
        if sample is not None:
            steps = sample.weights * (sample.design @ d[part])
            left, right = spec.loss.slope_range(sample.f, sample.y, INF)
            rate += float(product(steps, np.where(steps > 0, right, left)).sum())
    bend = float(space.quadratic.curvature @ d**2)
    return (2, bend) if bend and rate < INF else (1, rate)


def _far_out(space: Space, z: Array, slopes: Array) -> tuple[float, Array, Array]:
    """The order of g, then e, then rows of which the change is always a non-negative mix."""
    f, orders, sizes = space.origin + space.design @ z, np.ones(len(slopes)), slopes.copy()
    plain, first = slopes.copy(), np.zeros(len(slopes))
    for place, link in space.links:
        orders[place], sizes[place] = link.far_out(f[place], slopes[place])
        plain[place], first[place] = 0.0, slopes[place] * np.where(link.slope(f[place]) < 0, -1, 1)
    order = float(orders[sizes != 0].max(initial=0.0))
    signs = np.sign([first, np.where(first == 0, 0.0, sizes)])
    own = {(k, signs[i, k]) for i, k in np.argwhere(signs).tolist()}
    changes = [plain, *(sign * np.eye(1, len(slopes), k)[0] for k, sign in own)]
    return order, np.where(orders >= order * (1 - CANCELLED), sizes, 0.0), np.array(changes)


def _absorbing_cost(evaluator: Evaluator, point: Point, change: Array, held: Mask) -> float:
    """The least cost of a ray that keeps each row feasible, and moves no `held` variable."""
    policy, cone = evaluator.policy, relaxed(homogeneous(evaluator.policy))
    shift = _cancelled(policy.row_slope, change)
    if not (size := float(np.max(np.abs(shift) / policy.units.row, initial=0.0))):
        return 0.0
    lower, upper = (np.where(held, 0.0, side) for side in (cone.lower, cone.upper))
    sides = cone.row_lower - shift / size, cone.row_upper - shift / size
    cone = replace(cone, lower=lower, upper=upper)
    return size * _solved(evaluator, cone, policy.cost_at(point.predictions), *sides)


def _least_price(evaluator: Evaluator, point: Point, leading: Array, changes: Array) -> float:
    policy = evaluator.policy
    shifts = np.array([_cancelled(policy.row_slope, change) for change in changes])
    level = policy.row_slope @ point.predictions
    lower = np.where(np.any(shifts > 0, axis=0), -INF, policy.row_lower - level)
    upper = np.where(np.any(shifts < 0, axis=0), INF, policy.row_upper - level)
    price = _solved(evaluator, policy, policy.cost_slope @ leading, lower, upper)
    return price + float(policy.offset_slope @ leading)


def _solved(evaluator: Evaluator, policy: Policy, cost: Array, lower: Array, upper: Array) -> float:
    """A lower bound on the value with these costs and sides, which is exact for an LP."""
    plain = replace(
        policy,
        cost=cost,
        cost_slope=sparse.csr_array(policy.cost_slope.shape),
        offset=0.0,
        offset_slope=0 * policy.offset_slope,
        row_slope=sparse.csr_array(policy.row_slope.shape),
        row_lower=lower,
        row_upper=upper,
    )
    found = PolicySolver(plain).solve(plain.offset_slope, evaluator.settings.auxiliary())
    if evaluator.settings.expired:
        raise OutOfTimeError
    return found.bound
