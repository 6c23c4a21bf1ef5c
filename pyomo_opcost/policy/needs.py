"""How much a best policy can need of a variable that has a cost and no upper bound.

A shortfall is one. Some best policy has each such variable at its lower bound, or held up by a row,
and the other variables' bounds limit what that row can ask of it.
"""

from __future__ import annotations

import numpy as np

from pyomo_opcost.arrays import INF, Array, Mask, max_by, product, sum_by
from pyomo_opcost.policy.dual import one_sided
from pyomo_opcost.policy.policy import Policy


def is_costly(policy: Policy) -> Mask:
    costly = (policy.cost >= 0) & (policy.upper == INF) & (policy.lower > -INF)
    costly[policy.cross.column] = False
    return np.asarray(costly & (np.diff(policy.cost_slope.indptr) == 0))


def most_needed(policy: Policy, low: Array, high: Array, *, growth: bool = False) -> Array:
    """Upper bounds that some best policy obeys, for each ŷ between `low` and `high`.

    With `growth` those limit a change in ŷ, and the result limits the change in the bounds.
    """
    rows = one_sided(policy, equalities=False)
    entries, slopes, cross = rows.matrix.tocoo(), rows.row_slope.tocoo(), rows.cross
    count, lower, upper = len(rows.rows), policy.lower, policy.upper

    def least(coef: Array, first: Array, second: Array) -> Array:
        return np.minimum(product(coef, first), product(coef, second))

    factors = [product(cross.coef, side[cross.column]) for side in (lower, upper)]
    crossed = np.minimum(
        *(least(f, low[cross.prediction], high[cross.prediction]) for f in factors)
    )
    asked = -sum_by(slopes.row, least(slopes.data, low[slopes.col], high[slopes.col]), count)
    asked -= sum_by(cross.row, crossed, count)
    if not growth:
        terms = least(entries.data, lower[entries.col], upper[entries.col])
        asked += rows.row_lower - sum_by(entries.row, terms, count)
    held = (entries.data > 0) & is_costly(policy)[entries.col]
    step = max_by(entries.col[held], asked[entries.row[held]] / entries.data[held], len(lower))
    step = np.maximum(step, 0.0)
    if growth:
        return np.where(is_costly(policy), step, 0.0)
    return np.where(is_costly(policy), lower + step + policy.integer, upper)
