"""A policy in two stages: a plan that is fixed now, and the recourse that follows the truth.

A plan is a vector over the policy's variables, with NaN for each that it leaves free.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from pyomo_opcost.arrays import INF, Array, Mask, Sparse
from pyomo_opcost.policy.policy import Cross, Policy
from pyomo_opcost.tolerances import FEASIBLE


def pinned(policy: Policy, plan: Array) -> Policy:
    """The recourse problem. The plan's terms move to the sides, as those of fixed Vars do.

    So a predicted big-M on a fixed binary becomes a right-hand side. A row that is left with
    neither a variable nor a prediction is dropped if it holds, within the tolerance of a solver.
    """
    free, cross = np.isnan(plan), policy.cross
    x, keep = np.where(free, 0.0, plan), sparse.diags_array(free * 1.0)
    matrix, row_slope = _compact(policy.matrix @ keep), _compact(policy.row_gradients(x))
    left = free[cross.column]
    rest = replace(
        policy,
        cost=policy.cost * free,
        cost_slope=_compact(keep @ policy.cost_slope),
        offset=policy.offset + float(policy.cost @ x),
        offset_slope=policy.exposure(x),
        matrix=matrix,
        cross=Cross(cross.row[left], cross.column[left], cross.prediction[left], cross.coef[left]),
        row_slope=row_slope,
        lower=np.where(free, policy.lower, plan),
        upper=np.where(free, policy.upper, plan),
        integer=policy.integer & free,
    )
    settled = (np.diff(matrix.indptr) == 0) & ~rest.predicted_rows
    settled &= ~broken_rows(policy, plan)
    return replace(
        rest,
        row_lower=np.where(settled, -INF, policy.row_lower - policy.matrix @ x),
        row_upper=np.where(settled, INF, policy.row_upper - policy.matrix @ x),
    )


def broken_rows(policy: Policy, plan: Array) -> Mask:
    """The rows that the plan breaks, whatever the predictions and the other variables are."""
    free = np.isnan(plan)
    x = np.where(free, 0.0, plan)
    lower, upper = np.where(free, policy.lower, plan), np.where(free, policy.upper, plan)
    rising, falling = _compact(policy.matrix.maximum(0)), _compact(policy.matrix.minimum(0))
    least, most = rising @ lower + falling @ upper, rising @ upper + falling @ lower
    room = FEASIBLE * (abs(policy.matrix) @ np.abs(x) + policy.units.row)
    moving = np.diff(_compact(policy.row_gradients(x)).indptr) > 0
    moving[policy.cross.row[free[policy.cross.column]]] = True
    broken = (least > policy.row_upper + room) | (most < policy.row_lower - room)
    return np.asarray(broken & ~moving)


def _compact(matrix: Sparse) -> Sparse:
    matrix = sparse.csr_array(matrix, copy=True)
    matrix.eliminate_zeros()
    return matrix
