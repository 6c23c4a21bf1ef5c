"""The policies found so far, and for each instance those that its loss is built from."""

from __future__ import annotations

import numpy as np

from pyomo_opcost.arrays import INF, Array, Indices
from pyomo_opcost.learning.oracle import exposures
from pyomo_opcost.policy import Policy

_MOST_SHARED = 2000  # so that searching the pool stays linear in the number of instances
_ROWS_AT_ONCE = 256


class Pool:
    """All instances have one feasible set, so a policy found for one is a cut for every other.

    `rivals[i]` lists the policies in instance i's cuts. The first is its reference: the policy
    that the others are measured against.
    """

    def __init__(self, policy: Policy, references: Array) -> None:
        self._policy = policy
        self._places: dict[bytes, int] = {}
        self._hits = np.zeros(0, np.intp)
        self.x = np.zeros((0, references.shape[1]))
        self.rivals = self._add(references)[:, None]

    def cuts(self) -> tuple[Array, Array]:
        """(a, b) such that reference − rival is worth a·c + b at costs c, for each rival."""
        exposure, fixed = self._exposure[self.rivals], self._fixed[self.rivals]
        return exposure[:, :1] - exposure, fixed[:, :1] - fixed

    def differences(self) -> Array:
        """Vectors that span the slopes of all cuts."""
        return np.asarray(self._exposure - self._exposure[0])

    def advantage(self, costs: Array, places: Indices) -> Array:
        """How much better than the reference these policies are, a row an instance."""
        places = np.column_stack([self.rivals[:, 0], places])
        value = (self._exposure[places] @ costs[:, :, None])[:, :, 0] + self._fixed[places]
        return np.asarray(value[:, :1] - value[:, 1:])

    def losses(self, costs: Array) -> Array:
        """The greatest advantage among each instance's rivals."""
        return np.asarray(self.advantage(costs, self.rivals).max(axis=1))

    def candidates(self, costs: Array, count: int) -> Indices:
        """For each instance, up to `count` of the best policies that are not yet its rivals."""
        shared = np.argsort(-self._hits, kind="stable")[:_MOST_SHARED]
        column = np.full(len(self.x), len(shared))  # the last column takes all that are not shared
        column[shared] = np.arange(len(shared))
        exposure, fixed, found = self._exposure[shared], self._fixed[shared], []
        count = min(count, len(shared))
        for part in (slice(i, i + _ROWS_AT_ONCE) for i in range(0, len(costs), _ROWS_AT_ONCE)):
            value = np.pad(costs[part] @ exposure.T + fixed, [(0, 0), (0, 1)])
            np.put_along_axis(value, column[self.rivals[part]], INF, axis=1)
            found.append(np.argpartition(value[:, :-1], count - 1, axis=1)[:, :count])
        return shared[np.vstack(found)]

    def best_rivals(self, costs: Array) -> Array:
        best = self.advantage(costs, self.rivals).argmax(axis=1)
        return np.asarray(self.x[self.rivals[np.arange(len(best)), best]])

    def enlist(self, places: Indices) -> None:
        """Add rivals, keeping the table as narrow as the longest list of distinct ones."""
        others = np.sort(np.column_stack([self.rivals, places]), axis=1)
        repeated = np.diff(others, axis=1, prepend=-1) == 0
        others = -np.sort(-np.where(repeated | (others == self.rivals[:, :1]), -1, others), axis=1)
        others = others[:, (others >= 0).any(axis=0)]
        references = self.rivals[:, :1]
        self.rivals = np.column_stack([references, np.where(others < 0, references, others)])

    def enlist_new(self, x: Array) -> None:
        """Add a policy for each instance, to the pool and to its rivals."""
        self.enlist(self._add(x))

    def _add(self, x: Array) -> Indices:
        keys = np.round(x / self._policy.units.column, 11) + 0.0
        places = np.array([self._places.setdefault(k.tobytes(), len(self._places)) for k in keys])
        distinct, first = np.unique(places, return_index=True)
        self.x = np.vstack([self.x, x[first[distinct >= len(self.x)]]])
        self._hits = np.pad(self._hits, (0, len(self.x) - len(self._hits)))
        np.add.at(self._hits, places, 1)
        self._exposure, self._fixed = exposures(self._policy, self.x)
        return places
