"""The LPs whose values bound W when each link is replaced by a line, within some error e."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from pyomo_opcost.arrays import Array
from pyomo_opcost.bounds.outline import Line
from pyomo_opcost.errors import UnsupportedModelError
from pyomo_opcost.policy import Policy
from pyomo_opcost.policy.rule import rule_through
from pyomo_opcost.solvers import Settings
from pyomo_opcost.tolerances import CANCELLED


def kindest(policy: Policy, line: Line) -> Policy:
    """Its value is at most V: each cost and each row takes the error that suits it best."""
    if not line.error.any():
        return policy
    room = abs(policy.row_slope) @ line.error
    wide = replace(policy, row_lower=policy.row_lower - room, row_upper=policy.row_upper + room)
    return _priced(wide, -line.error)


def harshest(lp: Policy, line: Line, x: Array, settings: Settings) -> Policy:
    """Its value is at least V: a solution x of it leaves room for x + R·e, whatever e is.

    R follows the optimal basis, where an equality must absorb the error. Otherwise it is zero.
    """
    if not line.error.any():
        return lp
    error, equal = line.error, lp.row_lower == lp.row_upper
    response = sparse.csr_array((len(x), len(error)))
    if (abs(lp.row_slope) @ error)[equal].any():
        response = rule_through(lp, x, line.centre, settings).response
    room, step = abs(lp.matrix @ response + lp.row_slope) @ error, abs(response) @ error
    room = np.where(room > CANCELLED * lp.units.row, room, 0.0)
    swing = abs(lp.cost_slope) @ (np.linalg.norm(line.axes, axis=1) + error)
    extra = np.abs(lp.cost_at(line.centre) @ response) @ error + swing @ step
    sides = lp.row_lower + room, lp.row_upper - room, lp.lower + step, lp.upper - step
    if np.any(sides[0] > sides[1]) or np.any(sides[2] > sides[3]):
        raise UnsupportedModelError("The policy has no room for the bend of the link.")
    tight = replace(lp, row_lower=sides[0], row_upper=sides[1], lower=sides[2], upper=sides[3])
    return _priced(replace(tight, offset=lp.offset + float(extra)), error)


def _priced(policy: Policy, error: Array) -> Policy:
    """With each predicted term of the objective moved by the error times its size."""
    change = abs(policy.cost_slope) @ error
    if np.any((change != 0) & (policy.lower < 0) & (policy.upper > 0)):
        raise UnsupportedModelError("A linked prediction prices a variable of either sign.")
    return replace(
        policy,
        cost=policy.cost + np.where(policy.lower < 0, -change, change),
        offset=policy.offset + float(np.abs(policy.offset_slope) @ error),
    )
