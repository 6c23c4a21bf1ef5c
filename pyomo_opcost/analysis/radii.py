"""How many standard errors each end of an interval needs. docs/error-bars.md has the proofs.

The true model is u, in standard errors from the fit. V's gradient there is one fixed vector, so
u's part along it is Student's t, however many coefficients there are.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse, stats

from pyomo_opcost.analysis.slopes import Bend, marginal_costs
from pyomo_opcost.analysis.standard_errors import joint_root
from pyomo_opcost.arrays import Array, norm
from pyomo_opcost.formulations import OPTIMISTIC, PESSIMISTIC
from pyomo_opcost.policy import Cell
from pyomo_opcost.regression.sampling import Distance, Sampling
from pyomo_opcost.search.evaluator import Evaluator
from pyomo_opcost.tolerances import CANCELLED, FORGIVEN

SIDES = (OPTIMISTIC, PESSIMISTIC)
_SCREENING = 0.1  # the share of the error that is spent on ruling out far models
_REACHES = (1.125, 2.0)  # of the screened radius: the first suits a clear winner, the second a cone
_CLOSE = 0.03  # the share of a radius that is not worth a longer search
_STEP = 1e-4  # in f, for a link's second derivative, which only enters a small allowance


class Radii:
    """For a call whose regressions share one scale. `error` is 1 − level."""

    def __init__(self, evaluator: Evaluator, samplings: Sequence[Sampling], error: float) -> None:
        self._evaluator, self._error, self._scale = evaluator, error, samplings[0].scale
        self._root = joint_root(samplings)
        effects = _effects(evaluator)
        ranks = [
            _rank(effects[:, part]) if samplings[k].scale else 0
            for k, part in enumerate(evaluator.space.parts)
        ]
        self.rank = _rank(effects) if len(ranks) > 1 else ranks[0]
        """The number of directions in which the coefficients can change the policy's problem."""
        self._df = min((s.df for s, k in zip(samplings, ranks, strict=True) if k), default=1.0)
        self._distance = Distance.of(ranks, samplings)
        self.student = self._one_sided(error / 2)
        self.scheffe = self._distance.passed_with(error) ** 0.5

    def by_side(self) -> dict[int, float]:
        """It may solve, and where its time runs out the radius stays large."""
        structure, links = self._evaluator.structure, self._evaluator.space.links
        if self.rank <= 1:
            return dict.fromkeys(SIDES, self.student * self.rank)
        # With these two the interval is never wider than Scheffé's at the error that is left.
        widest = self._distance.passed_with(self._error * (1 - _SCREENING)) ** 0.5
        far = min(
            self._distance.passed_with(self._error * _SCREENING) ** 0.5, 2 * widest - self.student
        )
        spent = self._distance.chance_above(far**2)
        shapeless = not (structure.has_pieces or structure.cell is Cell.RHS)
        shapeless |= not self._evaluator.nominal.finite
        if shapeless or spent >= self._error / 2 or any(link.name == "square" for _, link in links):
            return dict.fromkeys(SIDES, self.scheffe)
        if structure.has_pieces:
            easy = OPTIMISTIC if structure.cell is Cell.OBJECTIVE else PESSIMISTIC
            near = self._one_sided(self._error / 2 - spent)
            radii = {easy: self.student, -easy: self._within_cone(easy, near, far)}
        else:
            near = self._one_sided((self._error - spent) / 2)
            if near >= self.scheffe or not self._is_flat(self.scheffe + far + near):
                return dict.fromkeys(SIDES, self.scheffe)
            radii = dict.fromkeys(SIDES, near)
        return {side: min(radius + self._curved(side), far) for side, radius in radii.items()}

    def _one_sided(self, chance: float) -> float:
        return float(stats.t.isf(chance, self._df))

    @cached_property
    def _gradient(self) -> Array:
        return marginal_costs(self._evaluator)

    @cached_property
    def _slope(self) -> Array:
        """V's gradient in u. Its length is V's standard error."""
        space = self._evaluator.space
        return space.pull_back(self._gradient, np.zeros(space.size)) @ self._root

    def _within_cone(self, side: int, near: float, far: float) -> float:
        """The convex end's radius, from how far V's gradient can turn within `far`."""
        length, decision = norm(self._slope), self._evaluator.nominal.decision
        if near >= far or decision.value - decision.bound >= FORGIVEN * length:
            return far
        bend, best = Bend(self._evaluator, self._gradient), far
        for reach in (share * far for share in _REACHES):

            def radius(excess: float, reach: float = reach) -> float:
                turn = np.arcsin(np.clip(excess / (reach - far) / length, 0, 1))
                along = far * np.cos(max(np.arccos(near / far) - turn, 0))
                return min(along / (1 - excess / reach / length), far) if along < far else far

            def enough(found: float, proved: float, best: float = best) -> bool:
                return radius(found) >= (1 - _CLOSE) * min(radius(proved), best)

            best = min(best, radius(bend.most(side, self._scale * reach**2, enough)))
            if near >= (1 - _CLOSE) * best:
                break
        return float(best)

    def _is_flat(self, reach: float) -> bool:
        """Whether V is proved affine within this radius, up to the solvers' noise."""
        length = norm(self._slope)
        if not length:
            return False
        bend, noise = Bend(self._evaluator, self._gradient), FORGIVEN * length * reach
        step = self._root @ self._slope * (reach / length)

        def enough(found: float, proved: float) -> bool:
            return found > noise or proved <= noise

        return all(abs(bend.at(sign * step)) <= noise for sign in (1, -1)) and all(
            bend.most(side, self._scale * reach**2, enough) <= noise for side in SIDES[::-1]
        )

    def _curved(self, side: int) -> float:
        """V's bias from the links' curvature across its gradient, where that hurts this end."""
        space, length, bias = self._evaluator.space, norm(self._slope), 0.0
        for place, link in space.links if length else ():
            f, moves = space.origin[place], space.design[place] @ self._root
            bends = (link.slope(f + _STEP) - link.slope(f - _STEP)) / (2 * _STEP)
            across = np.sum(moves**2, axis=1) - (moves @ self._slope / length) ** 2
            bias += float(self._gradient[place] * bends @ across) / 2 / length
        return max(side * bias, 0.0)


def _effects(evaluator: Evaluator) -> Array:
    """A row for each number in the policy's problem that z can change: its gradient in z."""
    policy, space = evaluator.policy, evaluator.space
    held = policy.lower == policy.upper
    fixed = np.where(held, policy.lower, 0.0)
    bounded = np.isfinite(policy.row_lower) | np.isfinite(policy.row_upper)
    each = sparse.eye_array(len(space.origin), format="csr")
    maps = sparse.vstack(
        [
            policy.cost_slope[np.flatnonzero(~held)],
            sparse.csr_array(policy.exposure(fixed)[None]),
            policy.row_gradients(fixed)[np.flatnonzero(bounded)],
            each[np.unique(policy.cross.prediction[~held[policy.cross.column]])],
        ],
        format="csr",
    )
    if space.links:  # a sum of links is no function of the sum
        maps = each[np.unique(maps.nonzero()[1])]
    maps = maps[np.unique(maps.nonzero()[0])]
    effects = maps @ space.design
    return np.where(np.abs(effects) > CANCELLED * (abs(maps) @ np.abs(space.design)), effects, 0.0)


def _rank(effects: Array) -> int:
    lengths = np.linalg.norm(effects, axis=1)
    rows = effects[lengths > 0] / lengths[lengths > 0, None]
    return int(np.linalg.matrix_rank(rows, rtol=CANCELLED)) if rows.size else 0
