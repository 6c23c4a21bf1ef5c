"""The most that a plan can lose against the best policy for the same model.

    max over good β of  P(β) − V(β),   with P the value when the plan is fixed

Any cap on P turns this into a `Duel`, whose optimum bounds the regret. The caps are planes:

- With predicted costs, each recourse that is best somewhere gives one, and P is their least.
- With predicted right-hand sides, P is convex, and an affine rule gives one. Where planes cannot
  come closer, the models are split where P has a kink, and each slice gets planes of its own.
- Otherwise the engine gives one, and the dual of the recourse then states P exactly.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from pyomo_opcost.analysis.call import Call
from pyomo_opcost.analysis.plans.caps import Caps, Part
from pyomo_opcost.analysis.plans.duel import Duel, Outcome, can_exclude
from pyomo_opcost.analysis.plans.record import NAME, Record
from pyomo_opcost.analysis.plans.variant import Variant
from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.errors import SolverError
from pyomo_opcost.formulations import OPTIMISTIC
from pyomo_opcost.policy import Cell, Policy
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.policy.stages import pinned
from pyomo_opcost.results import Result
from pyomo_opcost.solvers import SolverChoiceError

_PROGRESS = 0.3  # of a part's excess over the regret found, which a new cap must remove
_WORTH_A_MILP = 0.4  # of a part's excess. If known rivals keep more, it is split at once.
_GAP = 0.5  # of a part's excess, for its MILP, whose solver aims well below what it is given
_SPARRING = 4  # rivals, the latest first
_EXCLUDED = 8  # rivals for each cut of a slice
_NEWS = 0.1  # a gain this far above the regret found is checked at once
_INWARD = (0.0, 1e-8, 1e-6)  # shares of z, as a solver's model can lie just past a rival's limit


def regret(call: Call, plan: Array, slack: float) -> Result:
    record, settings = Record(call, plan, slack), call.settings
    with suppress(OutOfTimeError):
        record.own.seek_worst(lambda _, limit: limit < INF, settings.seconds_left / 2)
        if record.own.ceiling == INF > record.own.worst.value:  # no cap can be had without it
            record.own.seek_worst(lambda _, limit: limit < INF, 0.9 * settings.seconds_left)
        record.visit(record.own.worst.z)
        if record.own.ceiling < INF and not settings.expired:
            rivals = _Rivals(call, record, plan, slack)
            rivals.bound_by_the_engine()
            rivals.branch()
    return record.result()


class _Rivals:
    def __init__(self, call: Call, record: Record, plan: Array, slack: float) -> None:
        self._call, self._record, self._plan, self._slack = call, record, plan, slack
        self._own, self._policy = record.own, call.evaluator.policy
        self._caps, self._duel = Caps(call, record.own, slack), Duel(call, slack)
        self._first, self._solver = self._caps.first(), "highs"
        self._integers: list[Array] = []
        """Those of the rivals that have been met, the latest first."""
        self._lead = -INF, call.evaluator.nominal.z, plan
        """The greatest gain that is still to be checked, with its model and its rival."""

    def bound_by_the_engine(self) -> None:
        """With one plane as the cap, the duel is an end of a range, which the engine knows."""
        own, policy, settings = self._own, self._policy, self._call.settings
        if self._caps.splits and policy.cell is Cell.RHS:
            return
        offset, slope = self._first[0], self._first[1 + self._call.evaluator.space.size :]
        tilted = replace(policy, offset=-offset, offset_slope=policy.offset_slope - slope)
        rivals = Variant(self._call, tilted, self._slack)
        exact = not (own.policy.lower < own.policy.upper).any()

        def enough(found: float, limit: float) -> bool:
            return not exact and found - limit <= 0.1 * abs(found)

        run = rivals.end(OPTIMISTIC, enough, settings.seconds_left * (0.9 if exact else 0.3))
        own.conflicts += rivals.conflicts
        if run.point is not None:
            self._record.visit(run.point.z, run.point.decision.x)
        if (source := run.verdict.source) is not None:
            self._record.prove(-run.verdict.bound - rivals.constant, source.source, source.solver)

    def branch(self) -> None:
        """Best first, so that the bound falls all the time."""
        for point in self._call.evaluator.pool.points.values():
            self._learn(point.decision.x)
        whole = self._caps.whole(self._first, -self._record.certificate.bound)
        if can_exclude(self._policy, self._plan):  # it gains nothing on itself
            whole.excluded = (self._plan,)
        parts, closed = [whole], 0.0
        while self._record.is_open and parts:
            parts.sort(key=lambda part: part.bound)
            following = self._advance(part := parts.pop())
            if not following:
                closed = max(closed, part.bound)
            parts += following
            self._record.prove(max([closed, *(p.bound for p in parts)]), NAME, self._solver)
            if self._lead[0] > (1 + _NEWS) * self._record.most:
                self._follow_lead()
        self._follow_lead()

    @property
    def _found(self) -> float:
        return max(self._record.most, self._lead[0])

    def _advance(self, part: Part) -> list[Part]:
        """What takes the part's place: itself with a lower bound, its halves, or nothing."""
        if part.bound <= self._found + self._record.allowed:
            return []
        rivals = self._policy if part.rival is None else pinned(self._policy, part.rival)
        gap, excess = 0.0, part.bound - self._found
        if rivals.is_integer:
            gain, following = self._spar(part)
            excess = part.bound - self._found
            if following and gain - self._found > _WORTH_A_MILP * excess:
                return following
            self._follow_lead()
            gap = _GAP * min(excess, gain)
        found = self._fight(rivals, part, gap)
        part.bound = min(part.bound, found.bound)
        if part.bound <= self._found + self._record.allowed or self._call.settings.expired:
            return []
        if rivals.is_integer and found.x is not None:
            if self._learn(found.x) or part.bound - self._found < (1 - _PROGRESS) * excess:
                return [part]
            if following := self._without(part, self._integers_of(found.x), part.bound):
                return following
        if following := self._refined(part, found):
            return following
        if not self._own.policy.is_integer:
            with self._call.settings.clock.share(self._call.settings.seconds_left / 2):
                found = self._fight(rivals, part, 0.0, self._own.policy)
            part.bound = min(part.bound, found.bound)
        return []

    def _spar(self, part: Part) -> tuple[float, list[Part]]:
        """Fit the part's caps to the rivals whose integers are known, which takes no MILP.

        Returns the greatest gain that is left, and the parts that would be rid of it.
        """
        most, best = self._found, list[Part]()
        for integers in self._integers[:_SPARRING]:
            if any(_same(integers, each) for each in part.excluded):
                continue
            rivals, following = pinned(self._policy, integers), [part]
            while len(following) == 1 and not self._call.settings.expired:
                found = self._fight(rivals, part, 0.0)
                following = self._refined(part, found) if found.gain > most else []
            if len(following) == 2:
                most, best = found.gain, self._without(part, integers, found.bound) or following
        return most, [replace(each, caps=part.caps) for each in best]

    def _without(self, part: Part, integers: Array, bound: float) -> list[Part]:
        """One rival apart from the rest. Its slices take no MILP, but rivals can be countless."""
        room = _EXCLUDED * (1 + len(part.slice.limits))
        if not (
            self._caps.splits and len(part.excluded) < room and can_exclude(self._policy, integers)
        ):
            return []
        alone = replace(part, rival=integers, bound=min(bound, part.bound))
        return [alone, replace(part, excluded=(*part.excluded, integers))]

    def _fight(
        self, rivals: Policy, part: Part, gap: float, exact: Policy | None = None
    ) -> Outcome:
        """Solve the duel, and note its model if the regret there is the greatest."""
        everyone, allowed = rivals is self._policy, self._record.allowed
        least = self._found + allowed / 2 if everyone else -INF
        limits = (self._caps.walls(part), part.excluded if everyone else (), least)
        try:
            found = self._duel.solve(rivals, part.caps, *limits, max(gap, allowed / 4), exact)
        except SolverChoiceError:
            raise
        except SolverError:
            return Outcome(INF, self._solver)
        self._solver = found.solver if everyone else self._solver
        if found.z is None or found.x is None or (self._duel.is_linear(rivals) and not exact):
            return found
        with suppress(OutOfTimeError):
            mine = self._own.evaluator.evaluate_within(found.z, self._slack)
            gain = found.gain - found.cap + self._own.value(mine)
            if gain > self._found + allowed / 8:
                start = np.where(self._policy.integer, np.round(found.x), found.x)
                self._lead = gain, mine.z, start
        return found

    def _follow_lead(self) -> None:
        """A duel's gain counts only once the best policy at its model has been solved for."""
        if self._caps.splits and self._lead[0] > self._record.most:
            with suppress(SolverError):
                self._climb()
        (gain, z, start), self._lead = self._lead, (-INF, *self._lead[1:])
        with suppress(OutOfTimeError):
            for step in _INWARD if gain > self._record.most else ():
                if self._record.visit(z * (1 - step), start) >= gain - self._record.allowed / 4:
                    break
        if gain > -INF:
            self._learn(self._record.rival.decision.x)

    def _climb(self) -> None:
        """P is convex, so a duel against its tangent at the lead can only raise the lead."""
        rivals, before = pinned(self._policy, self._integers_of(self._lead[2])), -INF
        while (
            rivals.cell is Cell.RHS and self._lead[0] > before and not self._call.settings.expired
        ):
            before, piece = (
                self._lead[0],
                self._caps.through(self._own.evaluator.evaluate(self._lead[1])),
            )
            self._fight(rivals, replace(self._caps.whole(piece, INF), caps=[piece]), 0.0)

    def _refined(self, part: Part, found: Outcome) -> list[Part]:
        allowed, excess = self._record.allowed, found.gain - self._found
        if found.z is not None and excess > allowed / 2:
            with suppress(SolverError):
                return self._caps.refined(part, found.z, found.cap, _PROGRESS * excess, allowed / 8)
        return []

    def _integers_of(self, x: Array) -> Array:
        return np.where(self._policy.integer, np.round(x) + 0.0, np.nan)

    def _learn(self, x: Array | None) -> bool:
        """Put a rival's integers first among the known ones. True if they were not at hand."""
        if x is None or not self._policy.is_integer:
            return False
        mine = self._integers_of(x)
        if can_exclude(self._policy, self._plan) and not np.any(np.abs(mine - self._plan) > 0):
            return False
        is_new = not any(_same(mine, old) for old in self._integers[:_SPARRING])
        self._integers = [mine, *(old for old in self._integers if not _same(mine, old))]
        return is_new


def _same(first: Array, second: Array) -> bool:
    return np.array_equal(first, second, equal_nan=True)
