"""The greatest regret of a plan that has been found and checked, and the bounds above it."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pyomo_opcost.analysis.call import Call
from pyomo_opcost.analysis.plans.variant import Variant, require_method, result_at
from pyomo_opcost.analysis.report import Warned
from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.certificate import Bound, Certificate, Status, Yardstick
from pyomo_opcost.formulations import OPTIMISTIC, PESSIMISTIC, Goal
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.policy.stages import pinned
from pyomo_opcost.results import Result
from pyomo_opcost.search.method import Candidate
from pyomo_opcost.search.verify import checked_value, verify
from pyomo_opcost.search.yardstick import yardstick

NAME = "rivals"
_MEANING = (
    "`objective` is the most that the plan loses against the best policy for the same model, with "
    "no noise of the day. The policy shown is that rival."
)


class Record:
    """Scores are minimised, so each is the negative of a regret."""

    def __init__(self, call: Call, plan: Array, slack: float) -> None:
        require_method(call, NAME)
        self._call, self._plan, self._slack = call, plan, slack
        self._evaluator, self._policy = call.evaluator, call.evaluator.policy
        self.rival = self._evaluator.require_policy(self._evaluator.nominal)
        self.own = Variant(call, pinned(self._policy, plan), slack)
        self.certificate = Certificate[None]()
        self.most = -INF
        self.visit(self.rival.z)
        if self.certificate.incumbent is None:
            rejected = self.own.evaluator.pool.rejected | self._evaluator.pool.rejected
            raise next(iter(rejected.values()))

    @property
    def allowed(self) -> float:
        assert self.certificate.incumbent is not None
        return self.certificate.incumbent.yardstick.allowed(self._call.settings.rel_gap)

    @property
    def is_open(self) -> bool:
        gap = self._call.settings.rel_gap
        return self.certificate.verdict(gap).gap > gap and not self._call.settings.expired

    def visit(self, z: Array, start: Array | None = None) -> float:
        """The regret at a model, at the end of each MILP's interval that claims less."""
        evaluator, own = self._evaluator, self.own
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
        if regret > self.most:
            self.most, self.rival = regret, rival
            checked = checked_value(-regret, replace(measure, size=regret if mine.finite else 0.0))
            settled = all(check is not None and check.settled for check in checks)
            self.certificate.add(replace(checked, settled=settled))
            self._watch()
        return regret

    def prove(self, regret: float, source: str, solver: str | None) -> None:
        if -regret > self.certificate.bound:
            self.certificate.add(
                Bound(-regret, source, solver, coarse=True, seconds=time.monotonic())
            )
            self._watch()

    def _watch(self) -> None:
        self._call.progress.report("pessimistic", self.most, -self.certificate.verdict(0.0).bound)

    def result(self) -> Result:
        own, rival, shown = self.own, self.rival, self._evaluator.instance.shown
        verdict = self.certificate.verdict(self._call.settings.rel_gap)
        assert self.certificate.incumbent is not None
        noise = self.certificate.incumbent.yardstick.floor
        none = verdict.status is Status.OPTIMAL and not own.conflicts and -verdict.bound <= noise
        if self.most == INF:
            own.worst = rival
            with suppress(OutOfTimeError):
                rival = self._evaluator.evaluate(rival.z)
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
            lambda score: 0.0 if none and -score <= noise else 0.0 - score,
            [note],
            own.conflicts,
            question=f"Regret of the plan, loss slack {self._slack:.6g}",
            policy_value=shown(rival.value),
            method=NAME,
            _quantity=_MEANING,
        )
