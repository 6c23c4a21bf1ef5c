"""The affine rule ξ = ξ₀ + Xu with the least worst cost over a slice of the unit ball.

A row a·ξ + s·u ≤ b holds on the ball iff a·ξ₀ + ‖Xᵀa + s‖ ≤ b, and an equality iff a·ξ₀ = b and
Xᵀa + s = 0. A slice's cuts add multipliers to each norm. The cost is quadratic in u, and by the
S-lemma it is at most t if t − cost − Σ τ·(the slice's quadratics) is a semidefinite form in (1, u).

Only some variables have a slope, and only some rows are written. The duals price in the other
variables, and each rule is checked against every row before it counts.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pyomo_opcost.arrays import INF, Array, Mask, Sparse
from pyomo_opcost.bounds.recourse import Recourse
from pyomo_opcost.bounds.slices import Slice
from pyomo_opcost.solvers import Settings, Termination
from pyomo_opcost.solvers.cones import Cones, solve_cones
from pyomo_opcost.tolerances import FEASIBLE

_ROUNDS = 30
_LEAST_BATCH = 50
_WORTH_PRICING = 1e-6  # a reduced cost, in the recourse's unit


@dataclass(frozen=True)
class Basis:
    moving: Mask
    """The variables that have a slope."""
    written: Mask
    """The rows that are in the program even if they move with u."""


@dataclass(frozen=True)
class AffineRule:
    ceiling: float
    """A proved limit on the LP's value over the slice, or ∞ where there is no rule."""
    worst: Array
    """Where the rule costs most."""
    binding: Array
    """A row λ·(1, u) for each inequality: its dual, and the place where it binds."""


def affine_rules(
    recourse: Recourse, part: Slice, basis: Basis, settings: Settings
) -> Iterator[AffineRule]:
    """Ever better rules, as variables are priced in. A last one with no ceiling shows why."""
    for _ in range(_ROUNDS):
        program = _RuleProgram(recourse, part, basis)
        termination = program.solve(settings)
        if settings.expired:
            return
        if termination is Termination.UNBOUNDED and not basis.written.all():
            basis = Basis(basis.moving, np.ones_like(basis.written))
            continue
        if not program.is_finite:
            return
        infeasible = termination is Termination.INFEASIBLE
        excess = program.excess()
        broken = np.where(program.written | infeasible, 0.0, excess) > FEASIBLE
        entering = _largest(program.reduced_costs(), _WORTH_PRICING, basis.moving)
        rule = program.rule(INF if infeasible else program.ceiling(excess))
        last = not (broken.any() or entering.any())
        if rule.ceiling < INF or last:
            yield rule
        if last:
            return
        added = _largest(np.where(broken, excess, 0.0), 0.0, program.written)
        basis = Basis(basis.moving | entering, basis.written | added)


def _largest(scores: Array, least: float, present: Mask) -> Mask:
    """The highest scores, at most about half as many as are present already."""
    order = np.argsort(-scores, kind="stable")[: max(_LEAST_BATCH, int(present.sum()) // 2)]
    chosen = np.zeros(len(scores), bool)
    chosen[order] = scores[order] > least
    return chosen


class _RuleProgram:
    """Its variables are t, τ, ξ₀, the rows of X, and each cone's multipliers on the cuts."""

    def __init__(self, recourse: Recourse, part: Slice, basis: Basis) -> None:
        self._recourse, self._part, self._basis = recourse, part, basis
        self._tilts = recourse.matrix[:, basis.moving]
        self._moves = (np.diff(self._tilts.indptr) > 0) | recourse.slopes.any(axis=1)
        self.written = basis.written | recourse.equal | ~self._moves | (recourse.owner >= 0)
        self._plain = ~recourse.equal & ~self._moves
        self._coned = ~recourse.equal & self._moves & self.written
        self._quadratics, self._k = part.quadratics(), recourse.slopes.shape[1]
        column, row = np.tril_indices(self._k + 1)
        weight = np.where(row == column, 0.5, 0.5**0.5)
        places = np.append(row * (self._k + 1) + column, column * (self._k + 1) + row)
        entries = (np.tile(weight, 2), (np.tile(np.arange(len(row)), 2), places))
        self._triangle = sparse.csr_array(entries)
        """From a square matrix, flattened, to the triangle of its symmetric part."""

    def solve(self, settings: Settings) -> Termination:
        recourse, k, cuts = self._recourse, self._k, len(self._part.limits)
        equal, tilted, coned = recourse.equal, recourse.equal & self._moves, self._coned
        count, width = int(coned.sum()), len(recourse.cost)
        sizes = [1 + len(self._quadratics), width, self._tilts.shape[1] * k, count * cuts]
        starts = np.cumsum([0, *sizes])

        def rows(*blocks: tuple[int, Sparse]) -> Sparse:
            height = blocks[0][1].shape[0]
            parts = [
                dict(blocks).get(i, sparse.csr_array((height, n))) for i, n in enumerate(sizes)
            ]
            return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")

        each, axes = sparse.eye_array(count), sparse.eye_array(k)
        heads = rows((1, recourse.matrix[coned]), (3, sparse.kron(each, self._part.limits[None])))
        tails = rows(
            (2, -sparse.kron(self._tilts[coned], axes)),
            (3, sparse.kron(each, self._part.normals.T)),
        )
        order = np.column_stack([np.arange(count), count + np.arange(count * k).reshape(count, k)])
        signs = np.r_[1 : sizes[0], starts[3] : starts[4]]
        blocks = [
            (rows((1, recourse.matrix[equal])), recourse.sides[equal]),
            (rows((2, sparse.kron(self._tilts[tilted], axes))), -recourse.slopes[tilted].ravel()),
            (rows((1, recourse.matrix[self._plain])), recourse.sides[self._plain]),
            (-sparse.eye_array(starts[4], format="csr")[signs], np.zeros(len(signs))),
            (
                sparse.vstack([heads, tails], format="csr")[order.ravel()],
                np.column_stack([recourse.sides[coned], recourse.slopes[coned]]).ravel(),
            ),
            (rows(*self._cost_blocks()), -self._triangle @ self._own_cost().ravel()),
        ]
        ends = np.cumsum([len(sides) for _, sides in blocks])
        termination, x, duals = solve_cones(
            np.eye(1, starts[4])[0],
            sparse.vstack([matrix for matrix, _ in blocks]),
            np.concatenate([sides for _, sides in blocks]),
            Cones(int(ends[1]), int(ends[3] - ends[1]), count, k + 1),
            settings,
        )
        self.is_finite = bool(np.isfinite(duals).all() and np.isfinite(x).all())
        if termination is Termination.INFEASIBLE:
            x, duals = 0 * x, duals / np.abs(duals).max()
        self._read(np.split(x, starts[1:-1]), np.split(duals, ends[:-1]))
        return termination

    def _own_cost(self) -> Array:
        """The part of the cost's form in (1, u) that no rule changes."""
        form = -self._recourse.bend * np.eye(self._k + 1)
        form[0] = self._recourse.drift
        return form

    def _cost_blocks(self) -> list[tuple[int, Sparse]]:
        k, cost, triangle = self._k, self._recourse.cost, self._triangle
        forms = np.vstack([-np.eye(1, (k + 1) ** 2), self._quadratics.reshape(-1, (k + 1) ** 2)])
        on_level = np.arange((k + 1) ** 2) % (k + 1) == 0
        on_slopes = sparse.kron(sparse.csr_array(cost[self._basis.moving].T), sparse.eye_array(k))
        return [
            (0, triangle @ forms.T),
            (1, triangle[:, on_level] @ sparse.csr_array(cost.T)),
            (2, triangle[:, ~on_level] @ on_slopes),
        ]

    def _read(self, x: list[Array], duals: list[Array]) -> None:
        recourse, k, count = self._recourse, self._k, int(self._coned.sum())
        self._top, self._weights = float(x[0][0]), np.maximum(x[0][1:], 0.0)
        self._rule = np.column_stack([x[1], np.zeros((len(x[1]), k))])
        self._rule[self._basis.moving, 1:] = x[2].reshape(-1, k)
        self._multipliers = np.maximum(x[3].reshape(count, len(self._part.limits)), 0.0)
        self._moments = (self._triangle.T @ duals[5]).reshape(k + 1, k + 1)
        # A row that does not move may be said to bind anywhere, so let it bind at the worst place.
        prices = np.zeros(len(recourse.sides))
        prices[recourse.equal], prices[self._plain] = duals[0], duals[2]
        self._duals = np.outer(prices, np.append(1.0, self._moments[0, 1:]))
        self._duals[recourse.equal & self._moves, 1:] = duals[1].reshape(-1, k)
        self._duals[self._coned] = duals[4].reshape(count, k + 1) * np.append(1.0, -np.ones(k))

    def excess(self) -> Array:
        """The most by which the rule breaks each row on the slice."""
        recourse, part = self._recourse, self._part
        level = recourse.matrix @ self._rule[:, 0] - recourse.sides
        slopes = recourse.matrix @ self._rule[:, 1:] + recourse.slopes
        most = part.support(slopes)
        own = part.support_by(slopes[self._coned], self._multipliers)
        most[self._coned] = np.minimum(most[self._coned], own)
        both_ways = np.abs(level) + np.linalg.norm(slopes, axis=1)
        return np.asarray(np.where(recourse.equal, both_ways, np.maximum(level + most, 0.0)))

    def ceiling(self, excess: Array) -> float:
        """The worst cost, recomputed, and widened by what the rows miss at their own prices."""
        if excess.max(initial=0.0) > FEASIBLE:
            return INF
        form = self._recourse.cost.T @ self._rule + np.tensordot(self._weights, self._quadratics, 1)
        form += self._own_cost()
        form[0, 0] -= self._top
        missed = max(float(np.linalg.eigvalsh(form + form.T)[-1]), 0.0)  # as ‖(1, u)‖² ≤ 2
        worst = self._top + missed + float(excess @ np.linalg.norm(self._duals, axis=1))
        return self._recourse.offset + self._recourse.unit * worst

    def reduced_costs(self) -> Array:
        """What a slope on each variable would gain: how far off the slice its bound binds."""
        recourse, part = self._recourse, self._part
        pull = recourse.cost @ self._moments[:, 1:] + recourse.matrix.T @ self._duals[:, 1:]
        gains = np.linalg.norm(pull, axis=1)
        bounds = np.flatnonzero(recourse.owner >= 0)
        owner, price = recourse.owner[bounds], self._duals[bounds, :1]
        place = self._duals[bounds, 1:] - recourse.matrix[bounds].data[:, None] * pull[owner]
        outside = np.column_stack([np.linalg.norm(place, axis=1), place @ part.normals.T])
        np.minimum.at(gains, owner, np.max(outside - price * np.append(1.0, part.limits), axis=1))
        return np.where(self._basis.moving, 0.0, gains)

    def rule(self, ceiling: float) -> AffineRule:
        return AffineRule(ceiling, self._moments[0, 1:], self._duals[self._coned])
