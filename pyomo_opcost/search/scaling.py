"""Sizes to scale a program by. They are guesses, and so never enter a gap."""

from __future__ import annotations

from pyomo_opcost.arrays import INF, norm
from pyomo_opcost.formulations import Goal, Scale
from pyomo_opcost.search.evaluator import Evaluator
from pyomo_opcost.search.pool import Point
from pyomo_opcost.search.yardstick import best, yardstick
from pyomo_opcost.tolerances import GAP

_THIN = 1e-3  # a unit below this share of the numbers around it makes a solver stumble
_LEAST_SQUARED_RISE = 1e-12  # of the loss


def scale(evaluator: Evaluator, goal: Goal, point: Point | None = None) -> Scale:
    """Sizes from a model near the optimum if there is one, else from a first-order guess."""
    space, least = evaluator.space, _least_rise(evaluator)
    known = point or best(evaluator, Goal.trade_off(goal.side, 0.0))
    slope, value = 0.0, evaluator.policy.units.value
    if known is not None and known.decision.gradient is not None:
        slope = norm(space.pull_back(known.decision.gradient, known.z))
        value = value_size(evaluator, known)
    z = space.loss_size**0.5
    if point is not None and point.rise > 0:
        z = norm(point.z)
    elif 0 < goal.max_rise < INF:
        z = goal.max_rise**0.5
    elif slope and goal.is_budget and known is not None:
        z = abs(goal.max_value - goal.side * known.value) / slope or z
    elif slope and not goal.is_extreme:
        z = min(goal.value_weight * slope / 2, z / _THIN) or z
    z = max(z, least**0.5 * (_THIN if space.is_quadratic else 1.0))
    rise = max(point.rise, least) if point is not None and point.rise > 0 else z**2
    rise = space.resolvable(goal.max_rise) if 0 < goal.max_rise < INF else rise
    objective = goal.loss_weight * rise + goal.value_weight * value
    if point is not None and point.finite:
        objective = objective_unit(evaluator, goal, point)
    return Scale(z, rise, slope * z if point is None and slope else value, objective)


def objective_unit(evaluator: Evaluator, goal: Goal, point: Point) -> float:
    """A unit in which the default gap is about a millionth, unless that unit is too thin."""
    return max(
        yardstick(evaluator, goal, point).allowed(GAP) / GAP,
        goal.loss_weight * _least_rise(evaluator),
        goal.value_weight * _THIN * value_size(evaluator, point),
    )


def value_size(evaluator: Evaluator, point: Point) -> float:
    units = evaluator.policy.units
    level = float(evaluator.policy.offset_slope @ units.centres)  # a constant, in all but name
    nominal = abs(evaluator.nominal.value - level) if evaluator.nominal.finite else 0.0
    return max(abs(point.value - level), nominal / 100, _THIN * units.value)


def _least_rise(evaluator: Evaluator) -> float:
    space = evaluator.space
    return max(space.loss_terms / 10, _LEAST_SQUARED_RISE * space.loss_size)
