"""Turns a verified point into a `Result`, in the user's names and signs."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pyomo_opcost.analysis.call import Call
from pyomo_opcost.arrays import Array
from pyomo_opcost.errors import warn
from pyomo_opcost.formulations import Goal
from pyomo_opcost.methods.search import Outcome, Point, Search
from pyomo_opcost.methods.verify import verify
from pyomo_opcost.policy import Cell
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.program import Label
from pyomo_opcost.results import Result, Status, Values


class Warned(str):
    """A note that is also issued as a warning."""


def report(
    call: Call,
    goal: Goal,
    outcome: Outcome,
    *,
    question: str,
    method: str,
    c1: float | None,
    bias: str | None,
    committed: bool = False,
    notes: Sequence[str] = (),
) -> Result:
    """A `committed` policy is the point's own, even where another is better at its model."""
    search, point = call.search, outcome.point
    if point is None:
        raise OutOfTimeError(
            "No model that meets the request was found in time. Raise `time_limit`."
        )
    space, policy = search.space, search.policy
    verdict = verify(search, goal, point, outcome.bound)
    policies = [point.decision.x] if committed else _best_policies(search, point)
    shown = _by_component(policy.columns, *(x for x in policies if x is not None))
    labels = [label for forecast in space.forecasts for label in forecast.labels]
    value = policy.sense * point.value + 0.0
    if goal.is_extreme:
        objective = value
        bound = policy.sense * goal.side * verdict.bound
    else:
        objective = verdict.loss + goal.value_weight * goal.side * point.value
        bound = objective - (goal.score(point.rise, point.value) - verdict.bound)
    pairs = zip(space.fittings, space.coefficients(point.z), strict=True)
    caveats = [fitting.spec.loss.note for fitting in space.fittings if fitting.spec.loss.note]
    return Result(
        question=question,
        bias=bias,
        c1=c1,
        fits=tuple(fitting.spec.fit(coefficients) for fitting, coefficients in pairs),
        predictions=_by_component(labels, point.predictions)[0],
        policy=shown[0] if shown else {},
        policy_value=value,
        alternatives=tuple(shown[1:]),
        loss=verdict.loss,
        least_loss=space.least,
        objective=objective,
        bound=bound,
        gap=verdict.gap,
        status=verdict.status,
        method=method,
        solver=outcome.solver or "highs",
        seconds=time.monotonic() - call.started,
        notes=tuple(dict.fromkeys([*notes, *caveats])),
        _destination=call.declaration.directory,
    )


def warn_of_notes(results: Sequence[Result]) -> None:
    for note in dict.fromkeys(note for result in results for note in result.notes):
        if isinstance(note, Warned):
            warn(note)


def warn_about(*results: Result) -> None:
    warn_of_notes(results)
    for result in results:
        if result.status is not Status.OPTIMAL:
            cause = "Time ran out" if result.status is Status.TIME_LIMIT else "The solver stopped"
            warn(
                f"{cause} before a proof ({result.question}). This is the best solution found, "
                f"with a gap of {result.gap:.2g}."
            )


def _by_component(labels: Sequence[Label], *vectors: Array) -> list[Values]:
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


def _best_policies(search: Search, point: Point) -> Sequence[Array | None]:
    """The policies known to tie, led by the one that does best at the fitted predictions."""
    if search.policy.cell is not Cell.OBJECTIVE or not point.finite:
        return [point.decision.x]
    tied, fitted = (
        [search.pieces[k] for k in search.best_pieces(point.predictions, 1e-9)],
        search.nominal.predictions,
    )
    order = np.argsort([piece(fitted) for piece in tied], kind="stable")
    return [tied[k].x for k in order.tolist()] or [point.decision.x]
