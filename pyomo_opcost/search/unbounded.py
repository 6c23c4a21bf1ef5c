"""The error for a goal that has no optimum."""

from pyomo_opcost.arrays import INF
from pyomo_opcost.errors import UnboundedError
from pyomo_opcost.formulations import Goal
from pyomo_opcost.regression import Space


def is_confined(space: Space, goal: Goal) -> bool:
    """Whether the goal keeps the models near, so that a solver's "unbounded" is its own fault."""
    return goal.is_budget or (goal.max_rise < INF and space.convex and not space.free.any())


def unbounded_model(space: Space) -> UnboundedError:
    if space.free.any():
        return UnboundedError(
            f"The training data cannot tell apart the effects of {space.collinear()}, yet the new "
            "rows depend on them, so the policy's value moves without limit at no cost in fit. "
            "Add `ridge` or `radius`, or drop a collinear feature."
        )
    if any(link.curvature for _, link in space.links):
        return UnboundedError(
            "Far from the best fit the link outgrows the loss, and the policy's value with it, so "
            "there is no optimum. Use cost_range or budget, which keep the model near."
        )
    if not space.convex:
        return UnboundedError(
            "The loss stops growing once the intercept puts every row in one class, while the "
            "policy's value goes on moving, so there is no optimum. Pass fit_intercept=False and "
            "add a column of ones, which the ball then holds. For a range, lower the slack."
        )
    return UnboundedError(
        "The gain in the policy's value outgrows the loss, so there is no optimum. Lower c1, or "
        "add `ridge` or `radius`. Neither of those holds the intercept: to limit it too, pass "
        "fit_intercept=False and add a column of ones."
    )
