"""The affine rule ξ = ξ₀ + Xu that is feasible on a slice and cheapest at one point of it.

With the slice's cuts Nu ≤ l, a row a·ξ + s·u ≤ b holds on it iff, for some μ ≥ 0,

    a·ξ₀ + ‖Xᵀa + s − Nᵀμ‖ + μ·l ≤ b.

With fixed costs, the rule's cost is a plane in u that lies above the LP's value on the whole slice.
The plane is the value itself if one basis is best throughout.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from pyomo_opcost.arrays import Array, Mask, Sparse
from pyomo_opcost.bounds.recourse import Recourse
from pyomo_opcost.bounds.slices import Slice
from pyomo_opcost.solvers import Settings, Termination
from pyomo_opcost.solvers.cones import Cones, solve_cones
from pyomo_opcost.tolerances import FEASIBLE

_SLACK_ROW = 1e-5  # a dual below this share of the largest is what an interior point leaves


@dataclass(frozen=True)
class PointedRule:
    level: Array
    """ξ₀."""
    plane: Array | None
    """Its cost is at most plane·(1, u). None if it fails the check against the rows."""
    binding: Array
    """The points at which its rows bind, a row each, the dearest first."""


def pointed_rule(
    recourse: Recourse, part: Slice, moving: Mask, at: Array, settings: Settings
) -> PointedRule | None:
    """Only the `moving` variables have a slope. None if there is no such rule."""
    matrix, slopes, sides, equal = recourse.matrix, recourse.slopes, recourse.sides, recourse.equal
    tilts, k, cost = matrix[:, moving], len(at), recourse.cost[:, 0]
    moves = (np.diff(tilts.indptr) > 0) | slopes.any(axis=1)
    tilted, plain, coned = equal & moves, ~equal & ~moves, ~equal & moves
    count, cuts = int(coned.sum()), len(part.limits)
    sizes = [len(cost), tilts.shape[1] * k, count * cuts]

    def rows(*blocks: Sparse | None) -> Sparse:
        height = next(block for block in blocks if block is not None).shape[0]
        parts = [(height, n) if b is None else b for b, n in zip(blocks, sizes, strict=True)]
        return sparse.hstack([sparse.csr_array(each) for each in parts], format="csr")

    each, axes = sparse.eye_array(count), sparse.eye_array(k)
    heads = rows(matrix[coned], None, sparse.kron(each, part.limits[None]))
    tails = rows(None, -sparse.kron(tilts[coned], axes), sparse.kron(each, part.normals.T))
    order = np.column_stack([np.arange(count), count + np.arange(count * k).reshape(count, k)])
    identity = np.equal(*np.tril_indices(k + 1)) * 1.0  # for the matrix cone, which is not needed
    blocks = [
        (rows(matrix[equal], None, None), sides[equal]),
        (rows(None, sparse.kron(tilts[tilted], axes), None), -slopes[tilted].ravel()),
        (rows(matrix[plain], None, None), sides[plain]),
        (rows(None, None, -sparse.eye_array(sizes[2])), np.zeros(sizes[2])),
        (
            sparse.vstack([heads, tails], format="csr")[order.ravel()],
            np.column_stack([sides[coned], slopes[coned]]).ravel(),
        ),
        (sparse.csr_array((len(identity), sum(sizes))), identity),
    ]
    ends = np.cumsum([len(limits) for _, limits in blocks])
    termination, x, duals = solve_cones(
        np.concatenate([cost, np.outer(cost[moving], at).ravel(), np.zeros(sizes[2])]),
        sparse.vstack([block for block, _ in blocks]),
        np.concatenate([limits for _, limits in blocks]),
        Cones(int(ends[1]), int(ends[3] - ends[1]), count, k + 1),
        settings,
    )
    failed = termination in (Termination.INFEASIBLE, Termination.UNBOUNDED)
    if failed or not (np.isfinite(x).all() and np.isfinite(duals).all()):
        return None
    level, rule, multipliers = np.split(x, np.cumsum(sizes[:2]))
    rule, miss = rule.reshape(-1, k), matrix @ level - sides
    leaning = tilts @ rule + slopes
    excess = np.where(equal, np.abs(miss) + np.linalg.norm(leaning, axis=1), np.maximum(miss, 0))
    most = part.support_by(leaning[coned], np.maximum(multipliers, 0).reshape(count, cuts))
    excess[coned] = np.maximum(miss[coned] + np.minimum(most, part.support(leaning[coned])), 0)
    prices, on_cones = np.zeros(len(sides)), duals[ends[3] : ends[4]].reshape(count, k + 1)
    prices[equal], prices[plain] = np.abs(duals[: ends[0]]), duals[ends[1] : ends[2]]
    prices[coned] = on_cones[:, 0]
    plane = np.append(cost @ level + excess @ prices, cost[moving] @ rule) + recourse.drift
    plane = recourse.unit * plane + recourse.offset * np.eye(k + 1)[0]
    on_cones = on_cones[np.argsort(-on_cones[:, 0])]
    on_cones = on_cones[on_cones[:, 0] > _SLACK_ROW * prices.max(initial=0.0)]
    holds = excess.max(initial=0.0) <= FEASIBLE
    return PointedRule(level, plane if holds else None, -on_cones[:, 1:] / on_cones[:, :1])


def with_worst_cost(recourse: Recourse) -> Recourse:
    """With one more variable that caps the cost. Without a slope, it is the cost's worst case."""
    width = len(recourse.cost)
    cap = sparse.csr_array(np.append(recourse.cost[:, 0], -1.0)[None])
    wider = sparse.hstack([recourse.matrix, sparse.csr_array((len(recourse.sides), 1))])
    return replace(
        recourse,
        matrix=sparse.vstack([wider, cap], format="csr"),
        slopes=np.vstack([recourse.slopes, recourse.drift[1:]]),
        sides=np.append(recourse.sides, 0.0),
        equal=np.append(recourse.equal, False),
        cost=np.eye(width + 1)[-1][:, None],
        drift=0 * recourse.drift,
    )
