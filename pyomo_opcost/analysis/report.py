"""Turns a verified point into a `Result`, in the user's names and signs."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from pyomo_opcost.analysis.call import Call
from pyomo_opcost.analysis.standard_errors import outside_the_data
from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.certificate import Cause, Verdict
from pyomo_opcost.engine import Run
from pyomo_opcost.errors import SolverError, listing, warn
from pyomo_opcost.policy import Cell
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.program import Label
from pyomo_opcost.results import ONE_PLAN, Result, Values, doubt_of
from pyomo_opcost.search.evaluator import Evaluator
from pyomo_opcost.search.pool import Point
from pyomo_opcost.tolerances import TIE


class Warned(str):
    """A note that is also issued as a warning."""


class Unproved(str):
    """The note that says why a Result has no proof."""


def report(
    call: Call,
    run: Run,
    *,
    question: str,
    c1: float | None,
    bias: str | None,
    notes: Sequence[str] = (),
) -> Result:
    evaluator, goal, checked, verdict = (
        call.evaluator,
        run.goal,
        run.certificate.incumbent,
        run.verdict,
    )
    if checked is None:
        raise no_answer(run)
    point, source = checked.point, verdict.source
    model = model_fields(call, point)
    policies = [point.decision.x] if goal.committed else _best_policies(evaluator, point)
    shown = by_component(evaluator.policy.columns, *(x for x in policies if x is not None))
    value, loss = evaluator.instance.shown(point.value), model["loss"]
    cost = evaluator.policy.sense * value
    objective = value if goal.is_extreme else loss + goal.value_weight * goal.side * cost
    proof = [
        (b.source, b.value if b in verdict.conflicts else min(b.value, checked.score), b.seconds)
        for b in run.certificate.bounds
    ] + [("witness", -INF, time.monotonic())] * (not point.finite)

    def limit(score: float) -> float:
        """Where nothing has moved, a difference that is all noise would make the doubt infinite."""
        floor = checked.yardstick.floor
        if (
            score == checked.score
            or max(abs(checked.score - score), checked.yardstick.size) <= floor
        ):
            return objective
        return call.objective(goal, score) if goal.is_extreme else objective + score - checked.score

    bound, doubt = limit(verdict.bound), None
    if goal.is_extreme and not goal.committed:
        doubt = doubt_of(bound, value, evaluator.instance.shown(evaluator.nominal.value))
    caveats = model_caveats(call)
    caveats += [method.caveat for method in run.ran if source and method.name == source.source]
    named = call.method if call.method in [method.name for method in run.ran] else None
    return Result(
        question=question,
        bias=bias,
        c1=c1,
        policy=shown[0] if shown else {},
        policy_value=value,
        alternatives=tuple(shown[1:]),
        objective=objective,
        bound=bound,
        gap=verdict.gap,
        status=verdict.status,
        method=source.source if source else named or run.ran[-1].name,
        solver=(source.solver if source else None) or "highs",
        seconds=time.monotonic() - call.started,
        notes=tuple(dict.fromkeys(filter(None, [*notes, *caveats, _why_unproved(run, verdict)]))),
        _quantity=None if call.declaration.plan is None or goal.committed else ONE_PLAN,
        doubt=doubt,
        _proof=tuple((name, limit(score), at - call.started) for name, score, at in proof),
        **model,
    )


def model_fields(call: Call, point: Point) -> dict[str, Any]:
    """What a Result says of its model, once the user's own model is confirmed there."""
    space = call.evaluator.space
    call.declaration.confirm(point.predictions, point.z)
    labels = [label for forecast in space.forecasts for label in forecast.labels]
    pairs = zip(space.fittings, space.coefficients(point.z), strict=True)
    return {
        "fits": tuple(fitting.spec.fit(coefficients) for fitting, coefficients in pairs),
        "predictions": by_component(labels, point.predictions)[0],
        "loss": space.loss(point.z),
        "least_loss": space.least,
        "_destination": call.declaration.directory,
    }


def model_caveats(call: Call) -> list[str]:
    """The notes that hold whatever was asked."""
    losses = (fitting.spec.loss.note for fitting in call.evaluator.space.fittings)
    return [*call.declaration.assumptions, *losses, *outside_the_data(call.declaration)]


def no_answer(run: Run) -> SolverError:
    if run.out_of_time:
        return OutOfTimeError(
            "No model that meets the request was found in time. Raise `time_limit`."
        )
    if rejected := run.evaluator.pool.rejected:
        return next(iter(rejected.values()))
    reasons = dict.fromkeys(run.declined.values())
    return SolverError(
        " ".join(["No model that meets the request was found, or ruled out.", *reasons])
    )


def _why_unproved(run: Run, verdict: Verdict) -> str:
    if verdict.cause is None:
        return ""
    if run.close_enough:
        return "Stopped at the doubt that was asked for."
    if verdict.cause is Cause.CONFLICT:
        return Unproved(
            f"The bound from {listing(bound.source for bound in verdict.conflicts)} contradicts a "
            "checked solution, so it is left out, and nothing is called proved."
        )
    if verdict.cause is Cause.PRECISION:
        return Unproved(
            "Floating point cannot resolve a proof: the question moves the value by too little "
            "beside the size of its terms. Measure the forecast and the variables from a level "
            "near their own, or allow the model more room."
        )
    if verdict.cause is Cause.TIME:
        return Unproved("Time ran out before a proof.")
    reasons = [*run.declined.values(), *map(str, run.evaluator.pool.rejected.values())]
    return Unproved(" ".join(["The search stopped before a proof.", *dict.fromkeys(reasons)]))


def warn_of_notes(results: Sequence[Result]) -> None:
    for note in dict.fromkeys(note for result in results for note in result.notes):
        if isinstance(note, Warned):
            warn(note)


def warn_about(*results: Result) -> None:
    warn_of_notes(results)
    for result in results:
        for note in result.notes:
            if isinstance(note, Unproved):
                warn(
                    f"{note} This is the best solution found ({result.question}), with a gap of "
                    f"{result.gap:.2g}."
                )


def by_component(labels: Sequence[Label], *vectors: Array) -> list[Values]:
    groups: dict[str, list[int]] = defaultdict(list)
    for place, (name, _) in enumerate(labels):
        groups[name].append(place)
    named: list[dict[str, pd.Series[float] | float]] = [{} for _ in vectors]
    for name, places in groups.items():
        indices = [labels[place][1] for place in places]
        widths = {len(index) if isinstance(index, tuple) else 0 for index in indices}
        index = None if indices == [None] else pd.Index(indices, tupleize_cols=len(widths) == 1)
        for entries, vector in zip(named, vectors, strict=True):
            values = vector[places]
            entries[name] = (
                float(values[0]) if index is None else pd.Series(values, index, name=name)
            )
    return list(named)


def _best_policies(evaluator: Evaluator, point: Point) -> Sequence[Array | None]:
    """The policies known to tie, led by the one that does best at the fitted predictions."""
    if evaluator.policy.cell is not Cell.OBJECTIVE or not point.finite:
        return [point.decision.x]
    pool, fitted = evaluator.pool, evaluator.nominal.predictions
    tied = [pool.pieces[k] for k in pool.best_pieces(point.predictions, TIE)]
    return [piece.x for piece in sorted(tied, key=lambda piece: piece(fitted))] or [
        point.decision.x
    ]
