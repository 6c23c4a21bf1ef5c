"""A grid of C1 values from a target rise in loss, so that nobody has to guess the scale."""

from __future__ import annotations

import numpy as np

from pyomo_opcost.analysis.call import Call, side_of
from pyomo_opcost.arrays import Array
from pyomo_opcost.data import number
from pyomo_opcost.errors import DataError
from pyomo_opcost.formulations import Goal
from pyomo_opcost.methods.incumbent import alternate
from pyomo_opcost.methods.multiplier import matching_c1
from pyomo_opcost.methods.plan import TIGHTENING, make_plan
from pyomo_opcost.methods.run import run


def c1_grid(call: Call, bias: str, loss_rise: float = 0.1, points: int = 21) -> Array:
    """The top of the grid is the price of the policy's value at the target rise.

    Where no price exists, as between the steps of an integer policy, it is twice the average
    price up to there, which is exact for squared loss and a linear value.
    """
    search = call.search
    if number("points", points, 2) % 1:
        raise DataError(f"points must be a whole number, not {points}.")
    least = max(search.space.least, 1e-6 * search.space.loss_size)
    goal = Goal.extreme(side_of(bias), number("loss_rise", loss_rise, 0, strict=True) * least)
    nominal = search.require_policy(search.nominal, "at the fitted predictions")
    plan = make_plan(search, goal, call.method)
    if plan.method == TIGHTENING:  # a grid needs no proof
        alternate(search, goal, search.piece_at(nominal))
    else:
        run(search, goal, plan)
    point = search.best(goal) or nominal
    gain = goal.side * (nominal.value - point.value)
    if gain <= 1e-9 * search.value_size(nominal):
        raise DataError(
            f"No model within a loss rise of {loss_rise:g} changes the policy's value, so there is "
            "no scale for c1. Raise `loss_rise`."
        )
    top = matching_c1(search, goal, point) or 2 * goal.max_rise / gain
    return np.linspace(0.0, top, int(points))
