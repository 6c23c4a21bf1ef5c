"""Bounds W from solves of the policy around the good models, where −W is convex.

It is convex with predictions in the objective alone, on the optimistic side, and in right-hand
sides alone, on the pessimistic side, once the integers are fixed. A finite ceiling on V also shows
that every good model has a feasible policy. `meridian` has the geometry.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from functools import cache

import numpy as np

from pyomo_opcost.arrays import INF, Array, norm
from pyomo_opcost.bounds.lines import harshest, kindest
from pyomo_opcost.bounds.meridian import Meridian
from pyomo_opcost.bounds.outline import Outline, outline
from pyomo_opcost.certificate import Bound
from pyomo_opcost.formulations import OPTIMISTIC, Goal, Structure
from pyomo_opcost.policy import Cell, Decision, PolicySolver
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.policy.variants import relaxed, with_integers_fixed
from pyomo_opcost.search.incumbent import first_point
from pyomo_opcost.search.method import Effort, Method, Search, Step

_MOST_PROBES = 25
_HEADWAY = 0.8  # a probe is worth its solves while it could cut the gap to this share
_GROUP = 3
_RESTARTS, _ASCENT = 6, 4
_WEAK = 0.1  # of the move: with a wider integrality gap, only MILPs are worth probing


class CrossPolytope(Method):
    name = "cross_polytope"
    summary = "the value is convex, so a few solves around the good models bound it on all of them"

    def declines(self, structure: Structure, goal: Goal) -> str | None:
        if goal.committed or structure.is_convex(goal.side):
            return "it bounds the side that is not convex"
        if goal.side == OPTIMISTIC:
            convex = structure.cell is Cell.OBJECTIVE
        else:
            products = structure.prices_continuous or structure.scales_continuous
            convex = structure.cell is not Cell.OBJECTIVE and not products
        return None if convex else "the value that it bounds is not convex in the model"

    def effort(self, structure: Structure, goal: Goal) -> Effort:
        if not goal.is_extreme:
            return Effort.MODERATE if structure.is_large else Effort.LAST
        return Effort.FIRST if structure.integer else Effort.QUICK

    def steps(self, search: Search) -> Iterator[Step]:
        structure = search.evaluator.structure
        probing = _Probing(outline(search))
        yield probing.root()
        yield Effort.QUICK if search.goal.is_extreme else Effort.MODERATE
        probing = yield from probing.turned()
        yield Effort.MODERATE if structure.is_large else Effort.LAST
        probing = yield from probing.climbed()
        is_relaxed = structure.integer and search.goal.side == OPTIMISTIC
        if not (is_relaxed and probing.integrality_gap() > _WEAK * probing.move):
            yield from probing.refine(1)
            yield Effort.LONG if structure.is_large else Effort.LAST
            yield from probing.refine(_GROUP)
            yield Effort.OPEN_ENDED if structure.is_large else Effort.LAST
        if is_relaxed and probing.integrality_gap() > (1 - _HEADWAY) * probing.gap:
            probing = _Probing(outline(search), whole=True)
            yield probing.root()
            yield from (yield from probing.climbed()).refine(1)


class _Probing:
    """With `whole`, each probe is a MILP, and counts at its dual bound."""

    def __init__(self, view: Outline, *, whole: bool = False) -> None:
        search, self._view, self._whole = view.search, view, whole
        self._start, policy = search.require_incumbent(), search.evaluator.policy
        self._line, self._settings = view.line(view.whole), search.settings.auxiliary()
        x = self._start.decision.x
        assert x is not None
        if search.goal.side == OPTIMISTIC:
            policy = kindest(policy if whole else relaxed(policy), self._line)
        else:
            centre = np.zeros(view.shape.dimension)
            policy = harshest(with_integers_fixed(policy, x), self._line, x, centre, self._settings)
        self._solver, self._decide = PolicySolver(policy), cache(self._solved)
        dimension = max(view.shape.dimension, 1)
        self._meridian = Meridian(self._heights, dimension, view.penalty, view.limit)
        self._is_finite = False

    @property
    def gap(self) -> float:
        return -self._view.search.certificate.bound / self._view.weight - self._view.reached

    @property
    def move(self) -> float:
        return abs(self._start.value - first_point(self._view.search.evaluator).value)

    def integrality_gap(self) -> float:
        return self._start.value - self._solver.solve(self._start.predictions, self._settings).value

    def root(self) -> Bound:
        self._is_finite = self._meridian.surround()
        return self._bound(self._meridian.ceiling()[0] if self._is_finite else INF)

    def turned(self) -> Generator[Step, None, _Probing]:
        """The same around the latest incumbent, whose slope and plan serve better."""
        if self._view.search.incumbent is self._start:
            return self
        again = _Probing(outline(self._view.search), whole=self._whole)
        yield again.root()
        return again

    def climbed(self) -> Generator[Step, None, _Probing]:
        """The same after a search for a higher peak, from where the probes were highest."""
        view, dimension = self._view, self._view.shape.dimension
        if dimension and self._is_finite:
            highest = sorted(self._meridian.highest, key=lambda each: -each[0])[:_RESTARTS]
            starts = [np.eye(dimension)[0], *(u for _, u in highest)]
            (own, _), *peaks = [self._peak(u) for u in starts[: 3 if self._whole else None]]
            height, u = max(peaks, key=lambda peak: peak[0], default=(own, starts[0]))
            if height > own + view.search.allowed(self._start) / view.weight:
                view.explore(u, self._start.decision.x)
        return (yield from self.turned())

    def refine(self, group: int) -> Iterator[Bound]:
        """Probe until the probes themselves, and not the spaces between them, make the gap."""
        useful = self._is_finite and (group == 1 or self._view.shape.dimension > 2)
        for _ in range(_MOST_PROBES if useful else 0):
            before, least = self._meridian.ceiling()[0], self._meridian.refine(group)
            yield self._bound(self._meridian.ceiling()[0])
            if not least - self._view.reached < _HEADWAY * (before - self._view.reached):
                return

    def _peak(self, u: Array) -> tuple[float, Array]:
        """F − penalty after a few steps, each to where F's tangent is best."""
        view, first = self._view, np.eye(len(u))[0]
        for _ in range(2 if self._whole else _ASCENT):
            if (gradient := self._decide(tuple(u)).gradient) is None:
                return -INF, u
            pull = -view.search.goal.side * gradient @ self._line.axes - view.penalty.slope * first
            u = pull / (max(2 * view.penalty.bend, norm(pull)) or 1.0)
            u[0] = min(u[0], view.limit)
        return float(self._heights(u[None])[0]) - view.penalty(u), u

    def _bound(self, ceiling: float) -> Bound:
        return self._view.bound(ceiling, CrossPolytope.name, "highs")

    def _heights(self, points: Array) -> Array:
        found = [self._decide(tuple(u[: self._view.shape.dimension])) for u in points]
        optimistic = self._view.search.goal.side == OPTIMISTIC
        heights = np.array([-each.bound if optimistic else each.value for each in found])
        return np.where(heights > -INF, heights, INF)

    def _solved(self, u: tuple[float, ...]) -> Decision:
        if self._settings.expired:
            raise OutOfTimeError
        gap = self._view.search.allowed(self._start) / self._view.weight / 4
        predictions, start = self._line.at(np.array(u)), self._start.decision.x
        return self._solver.solve(predictions, self._settings, start, gap)
