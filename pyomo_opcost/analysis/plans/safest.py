"""The first stage whose worst case is best, when the recourse adapts to the model.

    min over plans x of  max over good β of  V(β) with x fixed

By column-and-constraint generation (Zeng and Zhao). The master keeps a copy of the recourse for
each model found so far, so its optimum is a lower bound. The engine then finds the worst model for
the master's plan, and a proved ceiling on that plan. A continuous first stage would take a round
for each row that it must protect, so one affine rule first supplies a plan and those rows' models.
"""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from pyomo_opcost.analysis.call import Call
from pyomo_opcost.analysis.plans.master import Master
from pyomo_opcost.analysis.plans.variant import Variant, require_method, result_at
from pyomo_opcost.analysis.report import Warned
from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.certificate import Bound, Certificate, Yardstick
from pyomo_opcost.engine import advance_all
from pyomo_opcost.errors import SolverError
from pyomo_opcost.formulations import OPTIMISTIC, PESSIMISTIC, Goal
from pyomo_opcost.policy import Cell, Decision
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.policy.stages import pinned
from pyomo_opcost.results import Result
from pyomo_opcost.search.method import Candidate
from pyomo_opcost.search.verify import checked_value, verify
from pyomo_opcost.search.yardstick import is_good, yardstick
from pyomo_opcost.solvers import Termination

NAME = "column_and_constraint"
_DOUBT = 0.02  # of a plan's excess over the lower bound, within which its worst case is known
_LEAST_SECONDS = 1.0  # for a plan that may well be beaten
_MARGINS = (0.1, 1e-2, 1e-4, 1e-7)  # shares of each model's move from the fit


class Safest:
    def __init__(self, call: Call, slack: float) -> None:
        require_method(call, NAME)
        assert call.declaration.recourse is not None
        self._call, self._slack, self._recourse = call, slack, call.declaration.recourse
        self._evaluator, self._policy = call.evaluator, call.evaluator.policy
        self.certificate = Certificate[None]()
        self._evaluator.require_policy(self._evaluator.nominal)
        self.master = Master(call, self._recourse)
        self._trials: dict[bytes, tuple[Array, Variant]] = {}

    def search(self) -> Result:
        nominal = self._evaluator.nominal
        x = nominal.decision.x
        assert x is not None
        self._prove(Bound(nominal.decision.bound, "sequential", "highs"))
        if not self._slack and self._evaluator.space.has_unique_fit:
            return self._at_the_fit(x)
        self._try(x)
        with suppress(OutOfTimeError):
            self._start_static()
            while x is not None and not (self._closed or self._call.settings.expired):
                x = self._round(x)
        return self._result()

    def _round(self, last: Array) -> Array | None:
        """The master's next plan, once tried. None if another round would bring nothing new."""
        self._start_from_rule(last)
        known, gap = len(self.master.scenarios), self._call.settings.rel_gap
        found = self.master.solve(self._yardstick(self.best[1]).allowed(gap))
        if found.termination is Termination.INFEASIBLE and self.best[1].ceiling == INF:
            raise self.master.no_plan()
        self._prove(Bound(found.bound, NAME, found.solver, coarse=self._policy.is_integer))
        if found.x is None:
            return None
        # If no model beats the master's plan, all that is left is to prove it.
        for step in (self._try, self._back_off, partial(self._try, patient=True)):
            if not self._closed:
                step(found.x)
            if len(self.master.scenarios) > known:
                return found.x
        return None if found.termination is Termination.OPTIMAL else found.x

    @property
    def best(self) -> tuple[Array, Variant]:
        """The plan with the lowest ceiling, and its recourse."""
        trials = list(self._trials.values())
        return min(trials, key=lambda each: (each[1].ceiling, each[1].value(each[1].worst)))

    @property
    def _closed(self) -> bool:
        gap = self._call.settings.rel_gap
        return self.best[1].ceiling < INF and self.certificate.verdict(gap).gap <= gap

    def _prove(self, bound: Bound) -> None:
        self.certificate.add(replace(bound, seconds=time.monotonic()))
        self._watch()

    def _watch(self) -> None:
        found, shown = self.certificate.incumbent, self._evaluator.instance.shown
        scores = INF if found is None else found.score, self.certificate.verdict(0.0).bound
        self._call.progress.report("pessimistic", *map(shown, scores))

    def _trial(self, x: Array) -> Variant:
        plan = np.where(self._recourse, np.nan, x)
        if plan.tobytes() not in self._trials:
            trial = Variant(self._call, pinned(self._policy, plan), self._slack)
            self._trials[plan.tobytes()] = plan, trial
        return self._trials[plan.tobytes()][1]

    def _try(self, x: Array, patient: bool = False) -> Variant:
        """Find the worst model of the first stage of `x`, and a ceiling on it."""
        call, trial = self._call, self._trial(x)
        floor, ceiling = self.certificate.bound, self.best[1].ceiling

        def enough(found: float, limit: float) -> bool:
            beats_master = found - floor > self._yardstick(trial).allowed(call.settings.rel_gap)
            known = found >= ceiling or limit - found <= _DOUBT * (found - floor)
            return known and (beats_master or not patient)

        seconds = max(_LEAST_SECONDS, (time.monotonic() - call.started) / 2)
        trial.seek_worst(enough, INF if patient else seconds)
        checked = checked_value(trial.ceiling, self._yardstick(trial))
        self.certificate.add(replace(checked, settled=trial.settled))
        excess = trial.value(trial.worst) - floor
        if (
            excess > checked.yardstick.allowed(call.settings.rel_gap) / 10
            or not self.master.scenarios
        ):
            self.master.add(trial.worst.predictions)
        self._watch()
        return trial

    def _yardstick(self, trial: Variant) -> Yardstick:
        value = trial.value(trial.worst)
        point = replace(trial.worst, decision=Decision(value, value, trial.worst.decision.x))
        return yardstick(self._evaluator, Goal.robust(self._slack), point)

    def _at_the_fit(self, x: Array) -> Result:
        """With one good model the question is the plain solve, and has that solve's proof."""
        nominal, trial = self._evaluator.nominal, self._trial(x)
        goal = Goal.trade_off(OPTIMISTIC, 0.0)
        if (solved := verify(self._evaluator, goal, Candidate(nominal.z))) is None:
            raise self._evaluator.pool.rejected[nominal]
        trial.ceiling = nominal.value
        measure = yardstick(self._evaluator, Goal.robust(0.0), nominal)
        self.certificate.add(checked_value(nominal.value, measure))
        if solved.settled:
            self._prove(Bound(nominal.value, "sequential", "highs"))
        return self._result()

    def _back_off(self, x: Array) -> None:
        """A continuous plan is best where it has no room to spare, and there it is hard to prove.

        So try the plans that are best against the same models, each taken a little further out.
        """
        for margin in _MARGINS:
            if (plan := self.master.with_margin(x, margin, self.best[1].ceiling)) is not None:
                trial = self._try(plan)
                if self._closed or trial is not self.best[1] or trial.ceiling == INF:
                    return

    def _start_static(self) -> None:
        """If only costs are predicted, a continuous recourse gains nothing by waiting (minimax)."""
        structure, settings = self._evaluator.structure, self._call.settings
        convex = structure.cell is Cell.OBJECTIVE and structure.is_convex(PESSIMISTIC)
        if convex and not self._policy.integer[self._recourse].any() and not self._closed:
            with settings.clock.share(0.8 * settings.seconds_left):
                advance_all([run := self._call.prepare(Goal.robust(self._slack), None)])
            self._watch()
            if (source := run.verdict.source) is not None and run.point is not None:
                self._prove(source)
                assert run.point.decision.x is not None
                self._try(run.point.decision.x, patient=True)
                for y in self._evaluator.pool.costly_models:
                    self.master.add(y)

    def _start_from_rule(self, x: Array) -> None:
        trial, settings = self._trial(x), self._call.settings
        near = (trial.worst if trial.worst.finite else trial.evaluator.nominal).decision.x
        with settings.clock.share(settings.seconds_left / 4), suppress(SolverError):
            if found := self.master.from_rule(x if near is None else near, self._slack):
                trial = self._try(found[0])
                for z in found[1]:
                    point = trial.evaluator.evaluate_within(z, self._slack)
                    if is_good(self._evaluator, Goal.robust(self._slack), point):
                        self.master.add(point.predictions)

    def _result(self) -> Result:
        (plan, trial), shown = self.best, self._evaluator.instance.shown
        x = plan if trial.worst.decision.x is None else trial.worst.decision.x
        return result_at(
            self._call,
            trial.worst,
            x,
            self.certificate,
            shown,
            self._notes(trial),
            [source for _, each in self._trials.values() for source in each.conflicts],
            question=f"Robust plan with recourse, loss slack {self._slack:.6g}",
            policy_value=shown(trial.ceiling),
            method=NAME,
        )

    def _notes(self, trial: Variant) -> list[str]:
        shown = self._evaluator.instance.shown
        if trial.worst.value == INF:
            return [Warned(f"No safe plan was found, and this model breaks it. {trial.failure()}")]
        found = trial.value(trial.worst)
        if trial.ceiling - found <= self._yardstick(trial).allowed(self._call.settings.rel_gap):
            return [self._price(trial)]
        seen = f"The worst model found for it, which is the one shown, gives {shown(found):.7g}."
        if trial.ceiling == INF:
            return [f"No limit on this plan's worst case is proved. {seen}"]
        return [self._price(trial), seen]

    def _price(self, trial: Variant) -> str:
        """The price of safety, against the plan that is best at the fit."""
        usual = next(iter(self._trials.values()))[1]
        if trial is usual:
            extent = "" if self._closed else " found"
            return f"The plan that is best at the fit is also the safest{extent}, at no price."
        price = max(trial.value(trial.evaluator.nominal) - self._evaluator.nominal.value, 0.0)
        saving = usual.value(usual.worst) - trial.ceiling
        if saving == INF:
            gain = "which some good model leaves with no feasible recourse"
        elif saving > 0:
            gain = f"and better by at least {saving:.6g} in the worst case"
        else:
            gain = "whose own worst case is not proved, and may be no worse"
        return (
            f"The price of safety: at the fitted forecast this plan is worse by {price:.6g} than "
            f"the one that is best there, {gain}."
        )
