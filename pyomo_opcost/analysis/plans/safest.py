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

import numpy as np

from pyomo_opcost.analysis.call import Call
from pyomo_opcost.analysis.plans.variant import Variant, require_method, result_at
from pyomo_opcost.analysis.report import Warned
from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.bounds.pointed_rule import pointed_rule, with_worst_cost
from pyomo_opcost.bounds.recourse import Recourse
from pyomo_opcost.bounds.slices import Slice
from pyomo_opcost.certificate import Bound, Certificate, Yardstick
from pyomo_opcost.engine import advance_all
from pyomo_opcost.errors import InfeasibleError, SolverError
from pyomo_opcost.formulations import PESSIMISTIC, Goal
from pyomo_opcost.policy import Cell, Decision
from pyomo_opcost.policy.block import add_feasible_set, objective
from pyomo_opcost.policy.diagnosis import conflict
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.policy.stages import COVERS, extensive, pinned
from pyomo_opcost.program import Program, constant
from pyomo_opcost.regression.sets.ellipsoid import ellipsoid
from pyomo_opcost.results import Result
from pyomo_opcost.search.method import Candidate
from pyomo_opcost.search.verify import checked_value, verify
from pyomo_opcost.search.yardstick import is_good, yardstick
from pyomo_opcost.solvers import Termination, solve
from pyomo_opcost.tolerances import TIE

NAME = "column_and_constraint"
_DOUBT = 0.02  # of a plan's excess over the lower bound, within which its worst case is known
_LEAST_SECONDS = 1.0  # for a plan that may well be beaten
_MOST_SEEDS = 60  # models from the affine rule, each of which makes the master larger


class Safest:
    def __init__(self, call: Call, slack: float) -> None:
        require_method(call, NAME)
        assert call.declaration.recourse is not None
        self._call, self._slack, self._recourse = call, slack, call.declaration.recourse
        self._evaluator, self._policy = call.evaluator, call.evaluator.policy
        self.certificate = Certificate[None]()
        self.scenarios: list[Array] = []
        self._trials: dict[bytes, tuple[Array, Variant]] = {}
        self._seeded: set[bytes] = set()

    def search(self) -> Result:
        settings, nominal = (
            self._call.settings,
            self._evaluator.require_policy(self._evaluator.nominal),
        )
        assert nominal.decision.x is not None
        # With one good model the question is the plain solve, which is judged by its own gap.
        alone = not self._slack and self._evaluator.space.has_unique_fit
        checked = verify(self._evaluator, Goal.trade_off(PESSIMISTIC, 0.0), Candidate(nominal.z))
        alone = alone and checked is not None and checked.settled
        self._prove(
            Bound(nominal.value if alone else nominal.decision.bound, "sequential", "highs")
        )
        x, exact = nominal.decision.x, True
        self._try(x)
        with suppress(OutOfTimeError):
            self._start_static()
            while not (self._closed or settings.expired):
                self._start_from_rule(x)
                known = len(self.scenarios)
                if (found := self._solve_master()) is None:
                    break
                x, exact = found
                if not self._closed:
                    self._try(x)
                if len(self.scenarios) == known and not self._closed:
                    self._try(x, patient=True)  # all that is left is to prove this plan
                if len(self.scenarios) == known and exact:
                    break
        return self._result()

    def master(self, *, with_nominal: bool = False) -> Program:
        scenarios = [self._evaluator.nominal.predictions] * with_nominal + self.scenarios
        policy, program = extensive(self._policy, self._recourse, scenarios), Program()
        cases = np.cumsum([0, *(name == COVERS for name, _ in policy.rows[:-1])])
        rows = [(f"case{s}_{name}", i) for s, (name, i) in zip(cases, policy.rows, strict=True)]
        x = add_feasible_set(program, replace(policy, rows=rows), nothing := constant(np.zeros(0)))
        program.minimize(objective(policy, x, nothing), policy.units.value)
        program.sense = policy.sense
        return program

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
        self._add_scenario(trial.worst.predictions)
        self._watch()
        return trial

    def _yardstick(self, trial: Variant) -> Yardstick:
        value = trial.value(trial.worst)
        point = replace(trial.worst, decision=Decision(value, value, trial.worst.decision.x))
        return yardstick(self._evaluator, Goal.robust(self._slack), point)

    def _add_scenario(self, y: Array) -> None:
        room = TIE * np.abs(y - self._evaluator.nominal.predictions).max()
        if all(np.abs(y - old).max() > room for old in self.scenarios):
            self.scenarios.append(y)

    def _solve_master(self) -> tuple[Array, bool] | None:
        """The master's plan, and whether it is proved best for the master."""
        call, policy, program = self._call, self._policy, self.master()
        allowed = self._yardstick(self.best[1]).allowed(call.settings.rel_gap)
        gap = max(allowed, TIE * program.objective_unit) / program.objective_unit
        with call.settings.clock.share(0.8 * call.settings.seconds_left):
            found = solve(program, replace(call.settings, rel_gap=gap))
        if found.termination is Termination.INFEASIBLE and self.best[1].ceiling == INF:
            rows = conflict(
                extensive(policy, self._recourse, self.scenarios), np.zeros(0), call.settings
            )
            raise InfeasibleError(
                "No one first stage has a feasible recourse under every good model. These cannot "
                f"all hold: {rows}. Let one be broken at a cost, name more variables in "
                "`recourse`, or lower the slack."
            )
        if found.termination is Termination.UNBOUNDED:
            known = len(self.scenarios)
            self._add_scenario(self._evaluator.nominal.predictions)  # at which V is finite
            return self._solve_master() if len(self.scenarios) > known else None
        self._prove(Bound(found.bound, NAME, found.solver, coarse=policy.is_integer))
        if found.x is None:
            return None
        x, first = np.zeros(len(policy.cost)), ~self._recourse
        x[first] = found.x[: first.sum()]
        return self._rounded(x), found.termination is Termination.OPTIMAL

    def _rounded(self, x: Array) -> Array:
        whole = np.where(self._policy.integer, np.round(x), x)
        return np.asarray(np.clip(whole, self._policy.lower, self._policy.upper) + 0.0)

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
                    self._add_scenario(y)

    def _start_from_rule(self, x: Array) -> None:
        """With the integers of `x`, the plan whose recourse follows the best affine rule."""
        policy, space, settings = self._policy, self._evaluator.space, self._call.settings
        trial = self._trial(x)
        near = trial.worst if trial.worst.finite else trial.evaluator.nominal
        start = x if near.decision.x is None else near.decision.x
        integers = np.where(policy.integer, start, np.nan)
        lp = pinned(policy, integers)
        continuous = ~self._recourse & (lp.lower < lp.upper)
        if not continuous.any() or space.links or lp.cell in (Cell.MATRIX, Cell.OBJECTIVE):
            return
        shape = ellipsoid(space, self._slack, settings)
        if shape is None or integers.tobytes() in self._seeded:
            return
        self._seeded.add(integers.tobytes())
        recourse = Recourse.of(
            lp, space.predictions(shape.centre), space.design @ shape.axes, start
        )
        moving, centre = np.append(self._recourse[recourse.columns], False), 0 * shape.centre
        with settings.clock.share(settings.seconds_left / 4), suppress(SolverError):
            rule = pointed_rule(
                with_worst_cost(recourse), Slice.whole(len(centre)), moving, centre, settings
            )
            if rule is None or settings.expired:
                return
            x = start.copy()
            x[recourse.columns] = recourse.start + recourse.steps * rule.level[:-1]
            trial = self._try(self._rounded(x))
            for u in rule.binding[:_MOST_SEEDS]:
                point = trial.evaluator.evaluate_within(
                    shape.at(u / np.linalg.norm(u)), self._slack
                )
                if is_good(self._evaluator, Goal.robust(self._slack), point):
                    self._add_scenario(point.predictions)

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
