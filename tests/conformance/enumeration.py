"""A policy's value by listing every whole point and every basis. No solver is involved."""

from functools import cached_property
from itertools import combinations, product

import numpy as np

MOST_HEADS = 12  # where an integer has no bound; `check` would notice a policy beyond it


class Enumeration:
    """With u = (x, 1) and v = (y, 1):  min u·cost·v  s.t.  u·rows[i]·v ≥ 0, bounds included."""

    def __init__(self, policy):
        self.size, self.whole = len(policy.upper), policy.whole
        self._upper = policy.upper

        def rows(x, y):
            caps = [cap - x[j] for j, cap in enumerate(policy.upper) if cap < np.inf]
            return [*policy.rows(x, y), *caps, *x]

        self.cost = _bilinear(lambda x, y: [policy.cost(x, y)], self.size, policy.predictions)[0]
        self.rows = _bilinear(rows, self.size, policy.predictions)
        self.in_objective = self.cost[:-1, :-1].any()
        self.in_sides, self.in_matrix = self.rows[:, -1, :-1].any(), self.rows[:, :-1, :-1].any()
        self.has_steps = bool(self.whole) and (self.in_sides or self.in_matrix)

    def candidates(self, y):
        """u for each row of y, each whole point and each basis, feasible or not."""
        v, whole = extended(y), self._whole_points
        rows = np.einsum("ijk,nk->nij", self.rows, v)
        if self.whole == self.size:
            return np.broadcast_to(extended(whole), (len(y), len(whole), self.size + 1))
        square = rows[: None if self.in_matrix else 1, self.bases, self.whole : -1]
        singular = np.abs(np.linalg.det(square)) < 1e-12
        square[singular] = np.eye(self.size - self.whole)
        sides = rows[:, :, : self.whole] @ whole.T + rows[:, :, -1:]
        rest = (-np.linalg.inv(square) @ sides[:, self.bases]).swapaxes(2, 3)
        u = np.concatenate([np.broadcast_to(whole, (*rest.shape[:3], self.whole)), rest], axis=3)
        return extended(u.reshape(len(y), -1, self.size))

    def value(self, y, tolerance=1e-10):
        """V for each row of y. It is the least over the vertices, so it does not see a ray."""
        v = extended(y)
        if not (self.in_sides or self.in_matrix):
            return (v @ (self.vertices @ self.cost).T).min(axis=1)
        u = self.candidates(y)
        slack = u @ np.einsum("ijk,nk->nji", self.rows, v)
        cost = np.einsum("ncj,nj->nc", u, v @ self.cost.T)
        return np.where(slack.min(axis=2) >= -tolerance, cost, np.inf).min(axis=1)

    @cached_property
    def vertices(self):
        """Each feasible u, leaving aside the rows that hold predictions."""
        u = self.candidates(np.zeros((1, self.cost.shape[1] - 1)))[0]
        fixed = self.rows[~self.rows[:, :, :-1].any(axis=(1, 2)), :, -1]
        return np.unique(u[(u @ fixed.T).min(axis=1) >= -1e-10].round(12) + 0.0, axis=0)

    @cached_property
    def dual_pieces(self):
        """For an LP with predicted right-hand sides, V is the greatest piece·v."""
        pieces = []
        for basis in self.bases:
            duals = np.linalg.solve(self.rows[basis, :-1, -1].T, self.cost[:-1, -1])
            if duals.min() >= -1e-10:
                pieces.append(self.cost[-1] - duals @ self.rows[basis, -1])
        return np.unique(np.round(pieces, 12) + 0.0, axis=0)

    @cached_property
    def bases(self):
        matrix = self.rows[:, self.whole : -1, -1]
        chosen = np.array(list(combinations(np.flatnonzero(matrix.any(axis=1)), matrix.shape[1])))
        return chosen[np.abs(np.linalg.det(matrix[chosen])) > 1e-9]

    @cached_property
    def _whole_points(self):
        ranges = [range(int(min(cap, MOST_HEADS)) + 1) for cap in self._upper[: self.whole]]
        return np.array(list(product(*ranges)), float)


def extended(array):
    return np.concatenate([array, np.ones((*array.shape[:-1], 1))], axis=-1)


def _bilinear(function, width, count):
    """The coefficients of a function that is affine in x and in y, from its values at corners."""
    xs, ys = (np.eye(size + 1, size) for size in (width, count))
    table = np.array([[function(x, y) for y in ys] for x in xs], float).transpose(2, 0, 1)
    table[:, :-1] -= table[:, -1:]
    table[:, :, :-1] -= table[:, :, -1:]
    return np.where(np.abs(table) > 1e-13, table, 0.0)
