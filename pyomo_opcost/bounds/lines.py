"""The LPs whose values bound W when each link or product gives way to a line, within an error e."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from pyomo_opcost.arrays import Array, sum_by
from pyomo_opcost.bounds.outline import Line
from pyomo_opcost.bounds.slices import Slice
from pyomo_opcost.errors import UnsupportedModelError
from pyomo_opcost.policy import Policy
from pyomo_opcost.policy.policy import Cross, Units
from pyomo_opcost.policy.rule import rule_through
from pyomo_opcost.solvers import Settings
from pyomo_opcost.tolerances import CANCELLED

_LEEWAY = 1.0  # each way, as a share of how far the solutions lie apart


def kindest(policy: Policy, line: Line) -> Policy:
    """Its value is at most V: each cost and each row takes the error that suits it best."""
    if not line.error.any():
        return policy
    room = abs(policy.row_slope) @ line.error
    wide = replace(policy, row_lower=policy.row_lower - room, row_upper=policy.row_upper + room)
    return _priced(wide, -line.error)


def harshest(lp: Policy, line: Line, x: Array, near: Array, settings: Settings) -> Policy:
    """Its value is at least V: a solution x of it leaves room for x + R·e, whatever e is.

    Where an equality must absorb the error, R follows the optimal basis at `near`. Otherwise R = 0.
    """
    if not line.error.any():
        return lp
    error, equal = line.error, lp.row_lower == lp.row_upper
    response = sparse.csr_array((len(x), len(error)))
    if (abs(lp.row_slope) @ error)[equal].any():
        response = rule_through(lp, x, line.at(near), settings).response
    room, step = abs(lp.matrix @ response + lp.row_slope) @ error, abs(response) @ error
    room = np.where(room > CANCELLED * lp.units.row, room, 0.0)
    swing = abs(lp.cost_slope) @ (np.linalg.norm(line.axes, axis=1) + error)
    extra = np.abs(lp.cost_at(line.centre) @ response) @ error + swing @ step
    sides = lp.row_lower + room, lp.row_upper - room, lp.lower + step, lp.upper - step
    if np.any(sides[0] > sides[1]) or np.any(sides[2] > sides[3]):
        raise UnsupportedModelError("The policy has no room for the bend of the link.")
    tight = replace(lp, row_lower=sides[0], row_upper=sides[1], lower=sides[2], upper=sides[3])
    return _priced(replace(tight, offset=lp.offset + float(extra)), error)


def without_products(lp: Policy, line: Line, part: Slice, solutions: Array) -> tuple[Policy, Line]:
    """Holds each x that a prediction multiplies near the solutions, which makes ŷ·x nearly linear.

    With ŷ° and x° in the middle, ŷ·x = ŷ°·x + (ŷ − ŷ°)·x° + (ŷ − ŷ°)(x − x°). The last term is an
    error, which each row gets as a prediction of its own.
    """
    cross, count = lp.cross, len(lp.rows)
    up, down = part.support(line.axes), part.support(-line.axes)
    middle, reach = line.centre + (up - down) / 2, (up + down) / 2 + line.error
    x, held = (solutions.max(axis=0) + solutions.min(axis=0)) / 2, np.unique(cross.column)
    room, lower, upper = _LEEWAY * np.ptp(solutions, axis=0), lp.lower.copy(), lp.upper.copy()
    lower[held], upper[held] = np.maximum(lower, x - room)[held], np.minimum(upper, x + room)[held]
    error = sum_by(
        cross.row, np.abs(cross.coef) * reach[cross.prediction] * room[cross.column], count
    )
    rows, slopes = np.flatnonzero(error), lp.row_gradients(x)
    shift, none = (slopes - lp.row_slope) @ middle, np.zeros(len(rows))
    linear = replace(
        lp,
        cost_slope=sparse.hstack([lp.cost_slope, sparse.csr_array((len(x), len(rows)))], "csr"),
        offset_slope=np.append(lp.offset_slope, none),
        matrix=lp.matrix_at(middle),
        cross=Cross(),
        row_slope=sparse.hstack([slopes, sparse.eye_array(count, format="csc")[:, rows]], "csr"),
        row_lower=lp.row_lower + shift,
        row_upper=lp.row_upper + shift,
        lower=lower,
        upper=upper,
        units=Units(
            lp.units.column,
            lp.units.row,
            lp.units.value,
            np.append(lp.units.prediction, error[rows]),
        ),
    )
    axes = np.vstack([line.axes, np.zeros((len(rows), part.dimension))])
    return linear, Line(np.append(line.centre, none), axes, np.append(line.error, error[rows]))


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
