"""The most that a plan can lose against the best policy for the same model.

    max over good β of  P(β) − V(β),   with P the value when the plan is fixed

Any cap on P turns this into a `Duel`, whose optimum bounds the regret. The caps are planes:

- With predicted costs, each recourse that is best somewhere gives one, and P is their least.
- With predicted right-hand sides, P is convex, and an affine rule gives one. Where planes cannot
  come closer, the models are split where P has a kink, and each slice gets planes of its own.
- Otherwise the engine gives one, and the dual of the recourse then states P exactly.
"""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pyomo_opcost.analysis.call import Call
from pyomo_opcost.analysis.caps import Caps, Part
from pyomo_opcost.analysis.duel import Duel, Outcome
from pyomo_opcost.analysis.report import Warned
from pyomo_opcost.analysis.variant import Variant, require_method, result_at
from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.certificate import Bound, Certificate, Status, Yardstick
from pyomo_opcost.errors import SolverError
from pyomo_opcost.formulations import OPTIMISTIC, PESSIMISTIC, Goal
from pyomo_opcost.policy import Cell, Policy
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.policy.stages import pinned
from pyomo_opcost.results import Result
from pyomo_opcost.search.method import Candidate
from pyomo_opcost.search.verify import checked_value, verify
from pyomo_opcost.search.yardstick import yardstick
from pyomo_opcost.solvers import SolverChoiceError

NAME = "rivals"
_PROGRESS = 0.3  # of a part's excess over the regret found, which a new cap must remove
_INWARD = (0.0, 1e-8, 1e-6)  # shares of z, as a solver's model can lie just past a rival's limit
_MEANING = (
    "`objective` is the most that the plan loses against the best policy for the same model, with "
    "no noise of the day. The policy shown is that rival."
)


class Regret:
    """Scores are minimised, so each is the negative of a regret."""

    def __init__(self, call: Call, plan: Array, slack: float) -> None:
        require_method(call, NAME)
        self._call, self._plan, self._slack = call, plan, slack
        self._evaluator, self._policy = call.evaluator, call.evaluator.policy
        self._rival = self._evaluator.require_policy(self._evaluator.nominal)
        self._own = Variant(call, pinned(self._policy, plan), slack)
        self.certificate = Certificate[None]()
        self._regret, self._integers = -INF, list[Array]()

    def search(self) -> None:
        own, settings = self._own, self._call.settings
        self._visit(self._rival.z)
        with suppress(OutOfTimeError):
            own.seek_worst(lambda _, limit: limit < INF, settings.seconds_left / 2)
            self._visit(own.worst.z)
            if own.ceiling < INF and not settings.expired:
                self._bound_by_the_engine()
                self._branch()

    @property
    def _allowed(self) -> float:
        assert self.certificate.incumbent is not None
        return self.certificate.incumbent.yardstick.allowed(self._call.settings.rel_gap)

    @property
    def _open(self) -> bool:
        gap = self._call.settings.rel_gap
        return self.certificate.verdict(gap).gap > gap and not self._call.settings.expired

    def _visit(self, z: Array, start: Array | None = None) -> float:
        """The regret at a model, at the end of each MILP's interval that claims less."""
        evaluator, own = self._evaluator, self._own
        mine = own.evaluator.evaluate_within(z, self._slack)
        checks = [verify(own.evaluator, Goal.end(PESSIMISTIC, self._slack), Candidate(mine.z))]
        rival = mine
        if mine.finite:
            rival = evaluator.require_policy(
                evaluator.evaluate(mine.z, start), "under a good model"
            )
            checks.append(verify(evaluator, Goal.end(OPTIMISTIC, self._slack), Candidate(mine.z)))
        if None in checks:
            return -INF
        regret, measure = INF, Yardstick(0.0)
        if mine.finite:
            regret = max(mine.decision.bound + own.constant - rival.value, 0.0)
            measure = yardstick(evaluator, Goal.end(OPTIMISTIC, self._slack), rival)
            regret *= regret > measure.rounding
            assert rival.decision.x is not None
            self._learn(rival.decision.x)
        if regret > self._regret:
            self._regret, self._rival = regret, rival
            checked = checked_value(-regret, replace(measure, size=regret if mine.finite else 0.0))
            settled = all(check is not None and check.settled for check in checks)
            self.certificate.add(replace(checked, settled=settled))
            self._watch()
        return regret

    def _learn(self, x: Array) -> None:
        integers = np.where(self._policy.integer, np.round(x) + 0.0, np.nan)
        if self._policy.is_integer:
            rest = (old for old in self._integers if old.tobytes() != integers.tobytes())
            self._integers = [integers, *rest]

    def _prove(self, regret: float, source: str, solver: str | None) -> None:
        if -regret > self.certificate.bound:
            self.certificate.add(
                Bound(-regret, source, solver, coarse=True, seconds=time.monotonic())
            )
            self._watch()

    def _watch(self) -> None:
        self._call.progress.report(
            "pessimistic", self._regret, -self.certificate.verdict(0.0).bound
        )

    def _bound_by_the_engine(self) -> None:
        """With one plane as the cap, the duel is an end of a range, which the engine knows."""
        own, policy, settings = self._own, self._policy, self._call.settings
        self._caps = Caps(self._call, own, self._slack)
        self._first = self._caps.first()
        if self._caps.splits and policy.cell is Cell.RHS:
            return
        offset, slope = self._first[0], self._first[1 + self._evaluator.space.size :]
        tilted = replace(policy, offset=-offset, offset_slope=policy.offset_slope - slope)
        rivals = Variant(self._call, tilted, self._slack)
        exact = not (own.policy.lower < own.policy.upper).any()

        def enough(found: float, limit: float) -> bool:
            return not exact and found - limit <= 0.1 * abs(found)

        run = rivals.end(OPTIMISTIC, enough, settings.seconds_left * (0.9 if exact else 0.3))
        own.conflicts += rivals.conflicts
        if run.point is not None:
            self._visit(run.point.z, run.point.decision.x)
        if (source := run.verdict.source) is not None:
            self._prove(-run.verdict.bound - rivals.constant, source.source, source.solver)

    def _branch(self) -> None:
        """Best first, so that the bound falls all the time."""
        duel = Duel(self._call, self._plan, self._slack)
        parts, closed = [self._caps.whole(self._first, -self.certificate.bound)], 0.0
        while self._open and parts:
            parts.sort(key=lambda part: part.bound)
            part = parts.pop()
            found = self._fight(duel, self._policy, part)
            part.bound = min(part.bound, found.bound)
            self._prove(max(closed, *(p.bound for p in (part, *parts))), NAME, found.solver)
            following = self._refined(part, found)
            if following is None and self._open and not self._own.policy.is_integer:
                share = self._call.settings.seconds_left / (1 + len(parts))
                with self._call.settings.clock.share(share):
                    found = self._fight(duel, self._policy, part, self._own.policy)
                part.bound = min(part.bound, found.bound)
            if not following:
                closed = max(closed, part.bound)
            parts += following or []
            self._prove(max([closed, *(p.bound for p in parts)]), NAME, found.solver)

    def _fight(
        self, duel: Duel, rivals: Policy, part: Part, exact: Policy | None = None
    ) -> Outcome:
        least, gap = self._regret + self._allowed / 2, self._allowed / 4
        try:
            found = duel.solve(rivals, part.caps, self._caps.walls(part), least, gap, exact)
        except SolverChoiceError:
            raise
        except SolverError:
            return Outcome(INF, "highs")
        if found.z is None or found.x is None:
            return found
        with suppress(OutOfTimeError):
            mine = self._own.value(self._own.evaluator.evaluate_within(found.z, self._slack))
            gain = found.gain - found.cap + mine
            start = np.where(self._policy.integer, np.round(found.x), found.x)
            for step in _INWARD if gain > self._regret else ():
                if self._visit(found.z * (1 - step), start) >= gain - self._allowed / 2:
                    break
        return found

    def _refined(self, part: Part, found: Outcome) -> list[Part] | None:
        """What takes the part's place: nothing once it is closed. None if planes cannot help."""
        if part.bound <= self._regret + self._allowed:
            return []
        if found.z is None or self._call.settings.expired:
            return None
        worth = _PROGRESS * (found.gain - self._regret)
        return self._caps.refined(part, found.z, found.cap, worth, self._allowed / 4)

    def result(self) -> Result:
        own, rival, shown = self._own, self._rival, self._evaluator.instance.shown
        if self.certificate.incumbent is None:
            raise next(
                iter({**own.evaluator.pool.rejected, **self._evaluator.pool.rejected}.values())
            )
        verdict = self.certificate.verdict(self._call.settings.rel_gap)
        none = verdict.status is Status.OPTIMAL and -verdict.bound <= self._allowed
        if self._regret == INF:
            own.worst, rival = rival, self._evaluator.evaluate(rival.z)
            note: str = Warned(
                "A good model leaves the plan no feasible recourse, so its regret is infinite. "
                + own.failure()
            )
        elif none:
            note = "The regret is 0: the plan stays best for every good model."
        else:
            mine = shown(own.value(own.evaluator.evaluate(rival.z)))
            note = f"Under this model the plan's own value is {mine:.7g}."
        return result_at(
            self._call,
            rival,
            self._plan * np.nan if rival.decision.x is None else rival.decision.x,
            self.certificate,
            lambda score: 0.0 if none and -score <= self._allowed else 0.0 - score,
            [note],
            own.conflicts,
            question=f"Regret of the plan, loss slack {self._slack:.6g}",
            policy_value=shown(rival.value),
            method=NAME,
            _quantity=_MEANING,
        )
