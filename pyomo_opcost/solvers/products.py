"""Writes products with a binary as linear rows, as for a big-M that a forecast sets.

In each row, the terms of one binary b are b·t, with t linear and within [low, high] by its
variables' bounds. That is w with  low·b ≤ w ≤ high·b  and  low·(1 − b) ≤ t − w ≤ high·(1 − b).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from pyomo_opcost.arrays import INF
from pyomo_opcost.program import Expr, StandardForm


def linearised(form: StandardForm) -> StandardForm:
    """The same program, with its own variables first. Other products stay as they are."""
    terms, size = form.products, len(form.cost)
    binary = form.integer & (form.lower == 0) & (form.upper == 1)
    boxed = np.isfinite(form.lower) & np.isfinite(form.upper)
    own = binary[terms.first] & boxed[terms.second] & (terms.first != terms.second)
    if not own.any():
        return form
    (row, switch), group = np.unique(
        [terms.row[own], terms.first[own]], axis=1, return_inverse=True
    )
    count, each = len(row), np.arange(len(row))
    t = sparse.csr_array((terms.coef[own], (group.ravel(), terms.second[own])), (count, size))
    low = t.maximum(0) @ form.lower + t.minimum(0) @ form.upper
    high = t.maximum(0) @ form.upper + t.minimum(0) @ form.lower
    lows, highs = (sparse.csr_array((end, (each, switch)), (count, size)) for end in (low, high))
    w, none, far = sparse.eye_array(count), np.zeros(count), np.full(count, INF)
    place = sparse.csr_array((np.ones(count), (row, each)), (terms.size, count))
    blocks = [[form.matrix, place], [-lows, w], [-highs, w], [t + lows, -w], [t + highs, -w]]
    rest = (part[~own] for part in (terms.row, terms.first, terms.second, terms.coef))
    return replace(
        form,
        cost=np.append(form.cost, none),
        matrix=sparse.block_array(blocks, format="csr"),
        products=Expr(np.zeros(terms.size + 4 * count), *rest),
        row_lower=np.concatenate([form.row_lower, none, -far, low, -far]),
        row_upper=np.concatenate([form.row_upper, far, none, far, high]),
        lower=np.append(form.lower, np.minimum(low, 0)),
        upper=np.append(form.upper, np.maximum(high, 0)),
        integer=np.append(form.integer, none > 0),
        unit=np.append(form.unit, none + 1),
    )
