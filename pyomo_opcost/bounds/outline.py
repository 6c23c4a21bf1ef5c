"""Any goal as the greatest F(u) − penalty(u) over the unit ball, with F = −W.

The ball stands for an ellipsoid that holds the models that matter, and the penalty for a quadratic
under their rise in loss. For least squares both are exact. For another convex loss, let z̃ minimise
rise + μ·L, where L is the incumbent's tangent to W, and let b be the proved minimum. Then

    rise(z) ≥ b − μ·L(z) + (z − z̃)ᵀH(z − z̃),

with H the least that the loss bends. That touches the loss at the incumbent, where it matters.
A budget enters through its Lagrangian, rise + μ·(W − target), which no allowed model lies under.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pyomo_opcost.arrays import INF, Array, norm
from pyomo_opcost.bounds.region import proved_region
from pyomo_opcost.bounds.slices import Slice
from pyomo_opcost.certificate import Bound
from pyomo_opcost.errors import UnsupportedModelError
from pyomo_opcost.formulations import Draft, Goal
from pyomo_opcost.program import dot
from pyomo_opcost.regression.sets.ellipsoid import Ellipsoid, ellipsoid, least_bend
from pyomo_opcost.search.incumbent import alternate, at_the_edge, tangent
from pyomo_opcost.search.method import Search
from pyomo_opcost.search.pool import Point
from pyomo_opcost.search.scaling import scale
from pyomo_opcost.solvers import solve
from pyomo_opcost.tolerances import CANCELLED, SOLVER_NOISE

_STEP = 1e-3  # of z, for the loss's slope along it
_SHRINK = 1e-2  # of H, which pays for z̃ being only nearly the minimum
_PASSES = 4


@dataclass(frozen=True)
class Penalty:
    """level + slope·u₁ + bend·‖u‖²."""

    level: float = 0.0
    slope: float = 0.0
    bend: float = 0.0

    def __call__(self, u: Array) -> float:
        return self.level + self.slope * float(u[:1].sum()) + self.bend * float(u @ u)


@dataclass(frozen=True)
class Line:
    """On a slice, the predictions lie within `error` of centre + axes·u."""

    centre: Array
    axes: Array
    error: Array

    def at(self, u: Array) -> Array:
        return self.centre + self.axes @ u


@dataclass(frozen=True)
class Outline:
    """It has only the axes that the policy feels, and the first is the way that W falls."""

    search: Search
    shape: Ellipsoid
    penalty: Penalty
    limit: float
    """On u₁."""
    weight: float
    """The score is at least weight·(penalty − F)."""
    level: float
    """On the rise of the models that matter."""
    readings: Array
    """The u that the policy takes a model z for is readings·(z − centre)."""

    @property
    def whole(self) -> Slice:
        ball = Slice.whole(self.shape.dimension)
        return ball.cut(np.eye(ball.dimension)[0], self.limit) if self.limit < 1 else ball

    @property
    def reached(self) -> float:
        """The incumbent's F − penalty, at or under any valid ceiling."""
        point = self.search.require_incumbent()
        return -self.search.goal.score(point.rise, point.value) / self.weight

    def bound(self, ceiling: float, source: str, solver: str, *, coarse: bool = False) -> Bound:
        return Bound(-self.weight * ceiling, source, solver, coarse=coarse)

    def line(self, part: Slice) -> Line:
        space = self.search.evaluator.space
        f, axes = space.origin + space.design @ self.shape.centre, space.design @ self.shape.axes
        error = np.zeros(len(f))
        for place, link in space.links:
            low, high = f[place] - part.support(-axes[place]), f[place] + part.support(axes[place])
            offset, slope, error[place] = link.band(low, high)
            f[place], axes[place] = offset + slope * f[place], slope[:, None] * axes[place]
        if not np.isfinite(error).all():
            raise UnsupportedModelError("The link overflows among the models to be bounded.")
        return Line(f, axes, error)

    def explore(self, u: Array, start: Array | None = None) -> Point:
        """Solve the policy at this model, and climb from there if it is the best so far."""
        evaluator, goal = self.search.evaluator, self.search.goal
        point = evaluator.evaluate_within(
            self.shape.at(u / max(norm(u), 1.0)), goal.max_rise, start
        )
        self.climb(point := at_the_edge(evaluator, goal, point))
        return point

    def climb(self, point: Point) -> None:
        if point is self.search.incumbent:
            evaluator = self.search.evaluator
            alternate(evaluator, self.search.goal, tangent(evaluator, point), point.z)


def outline(search: Search) -> Outline:
    evaluator, goal = search.evaluator, search.goal
    space, policy, point = evaluator.space, evaluator.policy, search.require_incumbent()
    level = point.rise if goal.is_budget else goal.max_rise
    level = level if level < INF or goal.is_extreme else proved_region(search).level
    slope = goal.side * space.pull_back(tangent(evaluator, point).gradient, point.z)
    price = _price(search, point, slope)
    shape, rise = _enclosure(search, level + space.slop, price * slope)
    if shape is None or (goal.is_budget and not price):
        raise UnsupportedModelError("No ellipsoid holds the good models.")
    inverse = np.linalg.pinv(shape.axes)
    shape = shape.seen_through(policy.felt(linked=bool(space.links)) @ space.design)
    shape = shape.turned_to(-slope @ shape.axes)
    if space.convex and not rise.bend:
        rise = replace(rise, slope=price * norm(slope @ shape.axes))
    limit = max((level - rise.level) / rise.slope, CANCELLED - 1) if rise.slope else INF
    models = level + space.slop, (inverse @ shape.axes).T @ inverse
    if goal.is_extreme:
        return Outline(search, shape, Penalty(), limit, 1.0, *models)
    target = goal.max_value if goal.is_budget else 0.0
    penalty = Penalty(rise.level / price - target, rise.slope / price, rise.bend / price)
    return Outline(search, shape, penalty, limit, price, *models)


def _price(search: Search, point: Point, slope: Array) -> float:
    """μ, at which the incumbent is stationary along its own ray. Any μ ≥ 0 gives a valid bound."""
    goal, space, fall = search.goal, search.evaluator.space, -float(slope @ point.z)
    if not (goal.is_extreme or goal.is_budget):
        return goal.value_weight
    ends = [space.rise(point.z * (1 + sign * _STEP)) for sign in (-1, 1)]
    return max((ends[1] - ends[0]) / (2 * _STEP * fall), 0.0) if fall > 0 else 0.0


def _enclosure(search: Search, level: float, pull: Array) -> tuple[Ellipsoid | None, Penalty]:
    """The ellipsoid, and what lies under the rise on it, less a line's slope. `pull` is μ·∇L."""
    space, settings = search.evaluator.space, search.settings.auxiliary()
    shape = None if level == INF else ellipsoid(space, level, settings)
    if space.is_round:
        return shape, Penalty(bend=level)
    if shape is None or not space.convex:
        return shape, Penalty(-space.slop)
    free = Goal.trade_off(search.goal.side, 1.0)
    sizes = scale(search.evaluator, search.goal, search.incumbent)
    draft = Draft(search.evaluator.instance, free, replace(sizes, objective=sizes.rise))
    found = solve(draft.finish(dot(pull, draft.z)), settings)
    if found.x is None or found.bound == -INF:
        raise UnsupportedModelError("The loss gave no bound along the incumbent's slope.")
    # An end's bound divides the solver's error by μ, which is next to 0 where the loss is flat.
    least = found.bound - search.goal.is_extreme * SOLVER_NOISE * max(sizes.rise, space.loss_terms)
    z, rise = draft.z.at(found.x), Penalty(least - float(pull @ shape.centre))
    slack = max(space.rise(z) + float(pull @ z) - found.bound, 0.0)
    for _ in range(_PASSES):  # a smaller ellipsoid bends more, which makes it smaller again
        values, vectors = np.linalg.eigh((1 - _SHRINK) * least_bend(space, z, shape))
        if not values[0] > CANCELLED * values[-1]:
            break
        step = vectors @ (pull @ vectors / values) / 2
        lowest = least - slack / _SHRINK - float(pull @ (z + step / 2))
        tighter = Ellipsoid(z + step, vectors * np.sqrt(max(level - lowest, 0.0) / values))
        if not tighter.log_volume < shape.log_volume:
            break
        shape, rise = tighter, Penalty(lowest, 0.0, level - lowest)
    return shape, rise
