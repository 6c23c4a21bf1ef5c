"""Problems derived from a policy that answer questions about it."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from pyomo_opcost.arrays import INF, Array, Mask
from pyomo_opcost.policy.policy import Cross, Policy


def relaxed(policy: Policy) -> Policy:
    """The LP relaxation."""
    return replace(policy, integer=np.zeros_like(policy.integer))


def negated(policy: Policy) -> Policy:
    """The problem of finding the worst policy."""
    return replace(
        policy,
        cost=-policy.cost,
        cost_slope=-policy.cost_slope,
        offset=-policy.offset,
        offset_slope=-policy.offset_slope,
    )


def homogeneous(policy: Policy) -> Policy:
    """The changes to a feasible policy that absorb a change in the right-hand sides."""
    return replace(
        policy,
        offset=0.0,
        row_lower=np.where(policy.row_lower > -INF, 0.0, -INF),
        row_upper=np.where(policy.row_upper < INF, 0.0, INF),
        lower=np.where(policy.lower > -INF, 0.0, -INF),
        upper=np.where(policy.upper < INF, 0.0, INF),
    )


def with_integers_fixed(policy: Policy, x: Array) -> Policy:
    lower, upper = (np.where(policy.integer, x, side) for side in (policy.lower, policy.upper))
    return replace(relaxed(policy), lower=lower, upper=upper)


def without_predicted_rows(policy: Policy) -> Policy:
    """A relaxation that holds whatever the predictions are."""
    return replace(
        policy,
        cross=Cross(),
        row_slope=sparse.csr_array(policy.row_slope.shape),
        row_lower=np.where(policy.predicted_rows, -INF, policy.row_lower),
        row_upper=np.where(policy.predicted_rows, INF, policy.row_upper),
    )


def elastic(policy: Policy, rows: Mask) -> Policy:
    """min Σ (violation of the chosen rows, each in its own unit). Zero means feasible.

    The violations are new columns after the policy's own, named after their rows.
    """
    short = np.flatnonzero(rows & (policy.row_lower > -INF))
    over = np.flatnonzero(rows & (policy.row_upper < INF))
    source = np.concatenate([short, over])
    count, width = len(source), len(policy.cost)
    values = np.concatenate([policy.units.row[short], -policy.units.row[over]])
    extra = sparse.csr_array((values, (source, np.arange(count))), (len(policy.rows), count))
    column_units = np.concatenate([policy.units.column, np.ones(count)])
    return replace(
        policy,
        cost=np.concatenate([np.zeros(width), np.ones(count)]),
        cost_slope=sparse.csr_array((width + count, len(policy.offset_slope))),
        offset=0.0,
        offset_slope=np.zeros_like(policy.offset_slope),
        matrix=sparse.hstack([policy.matrix, extra], format="csr"),
        lower=np.concatenate([policy.lower, np.zeros(count)]),
        upper=np.concatenate([policy.upper, np.full(count, INF)]),
        integer=np.concatenate([policy.integer, np.zeros(count, bool)]),
        columns=[*policy.columns, *(policy.rows[i] for i in source)],
        units=replace(policy.units, column=column_units, value=1.0),
        sense=1,
    )


def recession(policy: Policy) -> Policy:
    """min cost·r over the unit-sized rays r of the feasible set. Negative means unbounded."""
    cone, unit = relaxed(homogeneous(policy)), policy.units.column
    return replace(
        cone,
        offset_slope=np.zeros_like(policy.offset_slope),
        row_slope=sparse.csr_array(policy.row_slope.shape),
        lower=np.maximum(cone.lower, -unit),
        upper=np.minimum(cone.upper, unit),
    )
