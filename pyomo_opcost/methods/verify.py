"""The one place that awards the status "optimal"."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.errors import SolverError
from pyomo_opcost.formulations import Goal
from pyomo_opcost.methods.search import TOLERANCE, Point, Search
from pyomo_opcost.program import label_text
from pyomo_opcost.results import Status

_FEASIBILITY = 1e-7


@dataclass(frozen=True)
class Verdict:
    loss: float
    bound: float
    """On the goal's score."""
    gap: float
    status: Status


def verify(search: Search, goal: Goal, point: Point, bound: float) -> Verdict:
    """Check a method's claim against the training data and the user's own policy.

    The point's value never comes from a formulation: it is the policy, re-solved at the point's
    predictions. `bound` is what the method proved about the goal's score.
    """
    space = search.space
    pairs = zip(space.fittings, space.coefficients(point.z), strict=True)
    loss = sum(fitting.spec.total_loss(coefficients) for fitting, coefficients in pairs)
    if abs(loss - space.least - point.rise) > 1e-6 * (loss + space.loss_size):
        raise SolverError(
            "The loss at the solution disagrees with the training data: the features are too "
            "close to collinear. Add `ridge`, or drop a feature."
        )
    if not space.within_balls(point.z, TOLERANCE) or (
        point.finite and not search.admits(goal, point)
    ):
        raise SolverError("The solver's model breaks the ball or the limit that was asked for.")
    if point.decision.x is None:  # a witness that no policy is feasible settles a range by itself
        return Verdict(loss, -INF, 0.0, Status.OPTIMAL)
    _check_policy(search, point.decision.x, point.predictions)

    score, size = goal.score(point.rise, point.value), search.denominator(goal, point)
    allowed = search.settings.rel_gap
    if bound > score + max(allowed, 1e-6) * size + _gain_by_shortfall(search, goal, point):
        bound = -INF  # a bound above a checked point is wrong, and so proves nothing
    bound = min(bound, score)
    gap = (score - bound) / size
    # The policy's own gap leaves V uncertain, and an unproved best fit leaves the level so.
    doubt = point.value - point.decision.bound
    proved = (
        gap + (goal.value_weight * doubt / size if goal.side < 0 else 0.0) <= allowed
        and doubt <= allowed * search.value_size(point)
        and (not goal.is_extreme or space.slop <= 1e-6 * space.loss_size)
    )
    unproved = Status.TIME_LIMIT if search.settings.expired else Status.FEASIBLE
    return Verdict(loss, bound, gap, Status.OPTIMAL if proved else unproved)


def _gain_by_shortfall(search: Search, goal: Goal, point: Point) -> float:
    """How much rise a model saves by missing a budget within tolerance, generously reckoned."""
    shortfall = goal.side * point.value - goal.max_value
    if shortfall <= 0 or not search.nominal.finite:
        return 0.0
    distance = goal.side * search.nominal.value - goal.max_value
    return 4 * point.rise * shortfall / max(distance, shortfall)


def _check_policy(search: Search, x: Array, predictions: Array) -> None:
    violation = search.policy.violation(x, predictions)
    if violation.max(initial=0.0) > _FEASIBILITY:
        row = label_text(search.policy.rows[int(np.argmax(violation))])
        raise SolverError(
            f"The solver's policy breaks {row}, most likely because a large coefficient magnifies "
            "the solver's tolerance. Shrink the largest coefficients in that constraint."
        )
