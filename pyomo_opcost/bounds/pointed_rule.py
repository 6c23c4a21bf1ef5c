"""The affine rule ξ = ξ₀ + Xu that is feasible on a slice and cheapest at one point of it.

With fixed costs, the rule's cost is a plane in u that lies above the LP's value on the whole slice.
The plane is the value itself if one basis is best throughout.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from pyomo_opcost.arrays import Array, Mask
from pyomo_opcost.bounds.recourse import Recourse
from pyomo_opcost.bounds.rule_rows import RuleRows
from pyomo_opcost.bounds.slices import Slice
from pyomo_opcost.solvers import Settings, Termination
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
    rows, cost = RuleRows(recourse, part, moving, wanted=True), recourse.cost[:, 0]
    found = rows.solve(rows.over(None, cost[None], np.kron(cost[moving], at)[None]), settings)
    if found is None or found.termination in (Termination.INFEASIBLE, Termination.UNBOUNDED):
        return None
    prices, k = np.abs(found.duals[:, 0]), len(at)
    plane = cost @ found.rule + recourse.drift + found.excess @ prices * np.eye(k + 1)[0]
    plane = recourse.unit * plane + recourse.offset * np.eye(k + 1)[0]
    binding = found.duals[rows.coned & (prices > _SLACK_ROW * prices.max(initial=0.0))]
    binding = binding[np.argsort(-binding[:, 0])]
    holds = found.excess.max(initial=0.0) <= FEASIBLE
    return PointedRule(found.rule[:, 0], plane if holds else None, binding[:, 1:] / binding[:, :1])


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
        owner=np.append(recourse.owner, -1),
        cost=np.eye(width + 1)[-1][:, None],
        drift=0 * recourse.drift,
    )
