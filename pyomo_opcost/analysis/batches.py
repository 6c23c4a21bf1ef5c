"""Solves the policy for many draws, warm, in batches that do not depend on the number of jobs."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile

import joblib
import numpy as np

from pyomo_opcost.analysis.basis import Bases
from pyomo_opcost.analysis.call import Call
from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.clock import Clock
from pyomo_opcost.policy import Cell, Decision, Policy, PolicySolver
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.solvers import Settings, Termination
from pyomo_opcost.tolerances import SOLVER_NOISE, SOLVER_RESOLUTION

_FEWEST, _MOST, _MOST_ENTRIES = 10, 250, 2_000_000  # draws in a batch, and numbers in its policies
_WORTH_A_TRY = 4  # draws that a basis must settle, as trying it costs about so many solves


@dataclass(frozen=True)
class Batch:
    """The first draws of a batch, up to one that time left unfinished.

    Later ones are left out even if a basis settled them, since those are the least surprising.
    """

    values: Array
    policies: Array
    """A row for each draw that has a best policy."""
    unproved: int
    """How many a limit of the solver's own stopped at a feasible policy."""


def solve_draws(call: Call, predictions: Array, n_jobs: int) -> Iterator[Batch]:
    """In order, until they are done or the time is up."""
    evaluator, settings = call.evaluator, call.settings
    policy, start, done = evaluator.policy, evaluator.nominal.decision.x, 0
    size = int(np.clip(_MOST_ENTRIES // sum(policy.matrix.shape), _FEWEST, _MOST))
    size = _FEWEST if policy.is_integer else size
    parts = [predictions[k : k + size] for k in range(0, len(predictions), size)]

    def tell(count: int, value: float, bound: float) -> None:
        if call.progress.is_on:
            call.progress.heading = f"{done + count}/{len(predictions)} draws"
            call.progress.report(None, *map(evaluator.instance.shown, (value, bound)))

    in_time = takewhile(lambda _: not settings.expired, parts)
    batches: Iterator[Batch] = (_solve(policy, start, part, settings, tell) for part in in_time)
    if n_jobs != 1:
        deadline = time.time() + settings.seconds_left  # the one clock that machines share
        arguments = replace(settings, clock=Clock()), deadline
        jobs = (joblib.delayed(_job)(policy, start, part, *arguments) for part in in_time)
        batches = _awaited(joblib.Parallel(n_jobs, return_as="generator")(jobs), settings.clock)
    for part, batch in zip(parts, batches, strict=False):
        yield batch
        if len(batch.values) < len(part):
            deque(batches, maxlen=0)  # their time is up too, and joblib warns of jobs left behind
            return
        tell(len(part), batch.values[-1], batch.values[-1])
        done += len(part)


def _awaited(batches: Iterator[Batch], clock: Clock) -> Iterator[Batch]:
    """Workers cannot see this clock, so Ctrl-C has to break off the wait for them."""
    while not clock.stopped:
        batch = None
        with suppress(KeyboardInterrupt), clock.raising_at_ctrl_c():
            batch = next(batches, None)
        if batch is None:
            return
        yield batch


def _job(
    policy: Policy, start: Array | None, predictions: Array, settings: Settings, deadline: float
) -> Batch:
    settings = replace(settings, deadline=time.monotonic() + deadline - time.time())
    return _solve(policy, start, predictions, settings, lambda *_: None)


def _solve(
    policy: Policy,
    start: Array | None,
    predictions: Array,
    settings: Settings,
    tell: Callable[[int, float, float], None],
) -> Batch:
    solver, count = PolicySolver(policy), len(predictions)
    bases = None if policy.is_integer or policy.cell is Cell.MATRIX else Bases(policy)
    values, policies = np.full(count, np.nan), np.zeros((count, len(policy.cost)))
    unproved, wait, patience = 0, 0, 1
    with suppress(OutOfTimeError):
        for k, drawn in enumerate(predictions):
            if not np.isnan(values[k]):
                continue
            if settings.expired:
                break
            found = _quickly(solver, drawn, settings) if bases else None
            found = found or solver.solve(drawn, settings, start)
            if found.x is not None:
                size = abs(found.value) + policy.units.value
                if found.value - found.bound > (settings.rel_gap + SOLVER_NOISE) * size:
                    if settings.expired:
                        break
                    unproved += 1
                policies[k] = found.x
            values[k], wait = found.value, wait - 1
            tell(k + 1, found.value, found.bound)
            if bases is None or found.x is None or wait > 0 or unproved:
                continue
            rest = np.flatnonzero(np.isnan(values))
            holds, moved = bases.reuse(solver.basis(), found.x, drawn, predictions[rest])
            served = predictions[rest := rest[holds]]
            costs = policy.cost + served @ policy.cost_slope.T
            values[rest] = (
                np.sum(costs * moved, axis=1) + policy.offset + served @ policy.offset_slope
            )
            policies[rest] = moved
            # Where each draw has its own basis, trying is a waste, so try ever less often.
            wait = patience = 1 if len(rest) >= _WORTH_A_TRY else 2 * patience
    finished = int(np.append(np.isnan(values), True).argmax())
    values, policies = values[:finished], policies[:finished]
    return Batch(values, policies[np.abs(values) < INF], unproved)


def _quickly(solver: PolicySolver, predictions: Array, settings: Settings) -> Decision | None:
    """An LP's optimum without its duals and gradient, which take as long as a warm solve.

    None leaves anything unusual to the full solve.
    """
    policy, units, costs = solver.policy, solver.policy.units, solver.policy.cost_at(predictions)
    scaled = costs * units.column / units.value
    if np.abs(scaled).max() * SOLVER_RESOLUTION > 1:
        return None
    model = solver.loaded(predictions)
    model.set_cost(scaled)
    found = model.solve(settings)
    if found.termination is not Termination.OPTIMAL or found.x is None:
        return None
    x = np.clip(found.x * units.column, policy.lower, policy.upper) + 0.0
    value = float(costs @ x + policy.offset + policy.offset_slope @ predictions)
    return Decision(value, value, x)
