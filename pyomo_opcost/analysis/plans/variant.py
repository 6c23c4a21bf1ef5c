"""The engine on another policy than the call's, such as its recourse under one plan."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pyomo_opcost.analysis.call import Call
from pyomo_opcost.analysis.report import Unproved, by_component, model_caveats, model_fields
from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.certificate import Cause, Certificate, Status, Verdict
from pyomo_opcost.engine import Run, advance_all, choices
from pyomo_opcost.errors import DataError, listing
from pyomo_opcost.formulations import PESSIMISTIC, Goal, Instance
from pyomo_opcost.policy import Policy
from pyomo_opcost.policy.diagnosis import conflict
from pyomo_opcost.policy.variants import elastic, without_constant
from pyomo_opcost.results import Result
from pyomo_opcost.search.evaluator import Evaluator
from pyomo_opcost.search.incumbent import alternate, tangent
from pyomo_opcost.search.method import Candidate
from pyomo_opcost.search.pool import Point
from pyomo_opcost.search.verify import verify
from pyomo_opcost.search.yardstick import best
from pyomo_opcost.solvers import choose_solver
from pyomo_opcost.tolerances import CONFLICT, GAP

_GAP_SHARE = 0.25  # of the call's gap, which other errors share


class Variant:
    """Its values are V as the call's own evaluator counts it."""

    def __init__(self, call: Call, policy: Policy, slack: float) -> None:
        self._call, self.policy, self.slack = call, policy, slack
        varying, self.constant = without_constant(policy)
        settings = replace(call.settings.auxiliary(), rel_gap=_GAP_SHARE * call.settings.rel_gap)
        self.evaluator = Evaluator(Instance(call.evaluator.space, varying), settings)
        self.worst: Point = self.evaluator.nominal
        """The good model with the greatest value so far."""
        self.ceiling, self.settled = INF, True
        self.conflicts: list[str] = []

    def value(self, point: Point) -> float:
        return point.value + self.constant

    def end(self, side: int, enough: Callable[[float, float], bool], seconds: float) -> Run:
        """Search until `enough`(the value found, the proved limit), or for so many seconds."""
        evaluator, goal = self.evaluator, Goal.end(side, self.slack)

        def is_enough(certificate: Certificate[Point]) -> bool:
            found = certificate.incumbent
            limit = side * certificate.bound + self.constant
            return found is not None and enough(self.value(found.point), limit)

        methods, settings = choices(evaluator.instance, goal), evaluator.settings
        with settings.clock.share(seconds):
            advance_all([run := Run(evaluator, goal, methods, settings, enough=is_enough)])
        self.conflicts += [bound.source for bound in run.verdict.conflicts]
        return run

    def seek_worst(self, enough: Callable[[float, float], bool], seconds: float) -> None:
        """Raise `worst` and lower `ceiling`."""
        if self.worst.value < INF:
            run = self.end(PESSIMISTIC, enough, seconds)
            if (found := run.certificate.incumbent) is not None:
                self.worst, self.settled = found.point, found.settled
                if self.value(self.worst) > self.ceiling + CONFLICT * found.yardstick.allowed(GAP):
                    self.conflicts.append("an earlier search of this plan")
                ceiling = min(self.ceiling, self.constant - run.verdict.bound)
                self.ceiling = max(ceiling, self.value(self.worst))
        if self.worst.value == INF:
            self.worst = self._deepest(self.worst)

    def failure(self) -> str:
        rows = conflict(self.policy, self.worst.predictions, self._call.settings)
        return f"Under it these cannot all hold: {rows}."

    def _deepest(self, barren: Point) -> Point:
        """A good model near one that leaves no policy, under which the rows are broken most."""
        loose = elastic(self.policy, np.ones(len(self.policy.rows), bool))
        evaluator = Evaluator(Instance(self.evaluator.space, loose), self.evaluator.settings)
        goal = Goal.extreme(PESSIMISTIC, self.slack)
        if evaluator.settings.expired or not (start := evaluator.evaluate(barren.z)).finite:
            return barren
        alternate(evaluator, goal, tangent(evaluator, start), barren.z)
        deepest = self.evaluator.evaluate((best(evaluator, goal) or start).z)
        checked = verify(self.evaluator, Goal.end(PESSIMISTIC, self.slack), Candidate(deepest.z))
        return deepest if checked is not None and deepest.value == INF else barren


def require_method(call: Call, name: str) -> None:
    choose_solver(set(), call.settings.solver)
    if call.method not in (None, name):
        raise DataError(f"method={call.method!r} does not fit here. Choose from {name!r}.")


def result_at(
    call: Call,
    point: Point,
    x: Array,
    certificate: Certificate[Any],
    shown: Callable[[float], float],
    notes: Sequence[str],
    conflicts: Sequence[str],
    **fields: Any,
) -> Result:
    """The Result of a search of our own. `shown` turns a score into the user's `objective`.

    `x` has NaN for the variables that have no value, and `conflicts` are those of side questions.
    """
    columns, found = call.evaluator.policy.columns, certificate.incumbent
    assert found is not None
    verdict = certificate.verdict(call.settings.rel_gap, call.settings.expired)
    known = np.flatnonzero(~np.isnan(x))
    caveats = [*model_caveats(call), _why_unproved(verdict, conflicts)]
    source, proof = verdict.source, certificate.bounds
    return Result(
        bias="pessimistic",
        c1=None,
        policy=by_component([columns[j] for j in known.tolist()], x[known])[0],
        alternatives=(),
        objective=shown(found.score),
        bound=shown(verdict.bound),
        gap=verdict.gap if found.score < INF else INF,
        status=Status.FEASIBLE if conflicts else verdict.status,
        solver=(source.solver if source else None) or "highs",
        seconds=time.monotonic() - call.started,
        notes=tuple(dict.fromkeys(filter(None, [*notes, *caveats]))),
        _proof=tuple(
            (b.source, shown(min(b.value, found.score)), b.seconds - call.started) for b in proof
        ),
        **model_fields(call, point),
        **fields,
    )


def _why_unproved(verdict: Verdict, conflicts: Sequence[str]) -> str:
    if sources := [*(bound.source for bound in verdict.conflicts), *conflicts]:
        return Unproved(
            f"The bound from {listing(sources)} contradicts a checked solution, so it is left out."
        )
    reasons = {
        Cause.PRECISION: "Floating point cannot resolve a proof.",
        Cause.TIME: "Time ran out before a proof.",
        Cause.GAP: "The search stopped before a proof.",
    }
    return Unproved(reasons[verdict.cause]) if verdict.cause else ""
