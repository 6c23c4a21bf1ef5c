"""A solver's model can miss its own integer plan by a tolerance, and V then jumps a whole step."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsmr

from pyomo_opcost.arrays import Array
from pyomo_opcost.search.evaluator import Evaluator
from pyomo_opcost.search.pool import Point
from pyomo_opcost.tolerances import ROUNDING, SOLVER_NOISE, WHOLE

_STEPS = 12  # where a link is flat, each only halves the distance


def allowing(evaluator: Evaluator, point: Point, x: Array) -> Point:
    """A model beside the point under which the plan of x is feasible, or else the point.

    Newton steps in z and the continuous variables mend the broken rows, and hold the tight ones.
    """
    policy, space, units = evaluator.policy, evaluator.space, evaluator.policy.units
    x, z = np.clip(np.where(policy.integer, np.round(x), x), policy.lower, policy.upper), point.z
    lost = point.value - policy.value(x, point.predictions)
    if point.finite and lost <= SOLVER_NOISE * policy.small_term:
        return point
    inside = np.minimum(x - policy.lower, policy.upper - x) > WHOLE * units.column
    steps, size = units.column * (inside & ~policy.integer), space.loss_size**0.5
    for _ in range(_STEPS):
        predictions = space.predictions(z)
        matrix = policy.matrix_at(predictions)
        activity = matrix @ x + policy.row_slope @ predictions
        slack = np.minimum(activity - policy.row_lower, policy.row_upper - activity) / units.row
        if not np.any(slack < -ROUNDING):
            break
        tight = sparse.diags_array((slack < WHOLE) / units.row)
        in_z = policy.row_gradients(x) @ space.jacobian(z) * size
        slopes = tight @ sparse.hstack([sparse.csr_array(in_z), matrix @ sparse.diags_array(steps)])
        miss = tight @ (np.clip(activity, policy.row_lower, policy.row_upper) - activity)
        step = lsmr(slopes, miss, conlim=0)[0]
        z, x = z + size * step[: space.size], x + steps * step[space.size :]
    return min(point, evaluator.evaluate(z), key=lambda tried: tried.value)
