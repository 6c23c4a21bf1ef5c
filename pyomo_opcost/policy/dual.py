"""The LP dual of a policy, which is again a policy.

Pyomo's own `core.lp_dual` ignores variable bounds and objective constants.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from pyomo_opcost.arrays import INF
from pyomo_opcost.policy.policy import Cross, Policy
from pyomo_opcost.program import renamed


def one_sided(policy: Policy, equalities: bool = True) -> Policy:
    """The same problem with free variables, and each row a ≥ or, if allowed, an equality."""
    count, width = policy.matrix.shape
    lower = np.concatenate([policy.row_lower, policy.lower])
    upper = np.concatenate([policy.row_upper, policy.upper])
    equal = (lower == upper) & equalities
    below, above = np.flatnonzero(lower > -INF), np.flatnonzero((upper < INF) & ~equal)
    source = np.concatenate([below, above])
    sign = np.concatenate([np.ones(len(below)), -np.ones(len(above))])
    pick = sparse.csr_array((sign, (np.arange(len(source)), source)), (len(source), len(lower)))
    rows, old = pick[:, :count], policy.cross
    copies = rows[:, old.row].tocoo()
    labels = [*policy.rows, *policy.columns]
    two_sided = (np.arange(len(lower)) >= count) | (
        (lower > -INF) & (lower < upper) & (upper < INF)
    )
    side = np.concatenate([lower[below], -upper[above]])
    return replace(
        policy,
        matrix=sparse.csr_array(pick @ sparse.vstack([policy.matrix, sparse.eye_array(width)])),
        cross=Cross(
            copies.row.astype(np.intp),
            old.column[copies.col],
            old.prediction[copies.col],
            old.coef[copies.col] * copies.data,
        ),
        row_slope=sparse.csr_array(rows @ policy.row_slope),
        row_lower=side,
        row_upper=np.where(equal[source], side, INF),
        lower=np.full(width, -INF),
        upper=np.full(width, INF),
        rows=[
            (labels[i][0] + ("_lower" if up > 0 else "_upper") * bool(two_sided[i]), labels[i][1])
            for i, up in zip(source.tolist(), sign.tolist(), strict=True)
        ],
        units=replace(
            policy.units, row=np.concatenate([policy.units.row, policy.units.column])[source]
        ),
    )


def dual(policy: Policy) -> Policy:
    """The dual as a minimisation, so its value is −V wherever V is finite.

    From  min (c + Cŷ)·x + c₀ + d·ŷ  s.t.  A(ŷ)x + Bŷ ≥ b  (the rows of `one_sided`)
    to    min (Bŷ − b)·λ − c₀ − d·ŷ  s.t.  A(ŷ)ᵀλ − Cŷ = c,  λ ≥ 0 except on equalities.

    Predictions in the objective move to the right-hand side, and the other way round.
    """
    primal = one_sided(policy)
    cross, units = primal.cross, primal.units
    return Policy(
        cost=-primal.row_lower,
        cost_slope=primal.row_slope,
        offset=-primal.offset,
        offset_slope=-primal.offset_slope,
        matrix=sparse.csr_array(primal.matrix.T),
        cross=Cross(cross.column, cross.row, cross.prediction, cross.coef),
        row_slope=-primal.cost_slope,
        row_lower=primal.cost,
        row_upper=primal.cost,
        lower=np.where(primal.row_upper < INF, -INF, 0.0),
        upper=np.full(len(primal.rows), INF),
        integer=np.zeros(len(primal.rows), bool),
        columns=renamed("dual_", primal.rows),
        rows=renamed("reduced_cost_", primal.columns),
        units=replace(units, column=units.value / units.row, row=units.value / units.column),
        sense=-policy.sense,
    )
