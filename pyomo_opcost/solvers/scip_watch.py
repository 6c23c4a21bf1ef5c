"""Watches SCIP while it runs: its chatter, the display, Ctrl-C, and a search that has stalled."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import pyscipopt as scip

from pyomo_opcost.arrays import INF
from pyomo_opcost.solvers.base import Settings
from pyomo_opcost.tolerances import FORGIVEN, SOLVER_NOISE

_BEAT = 0.1  # seconds
_LEAST_NODES = 250
_BRIEF_NODES, _BRIEF_PIVOTS = 1_000, 10_000


class _MutedStderr:
    """SCIP's LP solver reports its retries straight to stderr, whatever SCIP is told.

    The descriptor belongs to the process, so the last thread to leave restores it.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._saved = threading.Lock(), 0, -1

    def __enter__(self) -> None:
        with self._lock, open(os.devnull, "wb") as nowhere:
            if not self._users:
                self._saved = os.dup(2)
                os.dup2(nowhere.fileno(), 2)
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                os.dup2(self._saved, 2)
                os.close(self._saved)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        if not self._users:
            yield
            return
        nowhere = os.dup(2)
        os.dup2(self._saved, 2)
        try:
            yield
        finally:
            os.dup2(nowhere, 2)
            os.close(nowhere)


MUTED_STDERR = _MutedStderr()


class _Stall:
    """SCIP can branch for ever on a gap that is only its own tolerances."""

    def __init__(self) -> None:
        self._gap, self._nodes = INF, 0

    def __call__(self, model: Any) -> bool:
        """True once the gap is noise, or is tiny and fails to halve over four times the nodes."""
        if (nodes := model.getNTotalNodes()) < _LEAST_NODES:
            return False
        if (gap := model.getPrimalbound() - model.getDualbound()) > FORGIVEN:
            return False
        if gap < self._gap / 2:
            self._gap, self._nodes = gap, nodes
        return bool(gap < SOLVER_NOISE or nodes > 4 * self._nodes)


def _has_had_its_turn(model: Any) -> bool:
    if (nodes := model.getNTotalNodes()) < 1:  # there are no pivots to count before the root
        return False
    return bool(nodes >= _BRIEF_NODES or model.getNLPIterations() >= _BRIEF_PIVOTS)


class Heartbeat(scip.Eventhdlr):  # type: ignore[misc]
    """Moves the display on, and lets other threads and Python's signal handlers run."""

    def __init__(self, settings: Settings) -> None:
        self.failure: BaseException | None = None
        self.stalled = self.gave_up = False
        # A signal's handler raises as soon as Python runs, and only a generator resumes in a `try`.
        beats = self._beats(settings)
        next(beats)
        self.eventexec = beats.send

    def eventinit(self) -> None:
        kinds = scip.SCIP_EVENTTYPE
        self.model.catchEvent(kinds.PRESOLVEROUND | kinds.LPEVENT | kinds.ROWADDEDLP, self)

    def _beats(self, settings: Settings) -> Generator[None, Any, None]:
        due, clock, stall = 0.0, settings.clock, _Stall()
        while True:
            try:
                yield
                self.stalled |= stall(self.model)
                self.gave_up |= settings.brief and _has_had_its_turn(self.model)
                if time.monotonic() >= due and clock.tick is not None:
                    with MUTED_STDERR.lifted():
                        clock.tick()
                    due = time.monotonic() + _BEAT
            except GeneratorExit:
                raise
            except BaseException as failure:
                self.failure = failure
            stopped = self.failure is not None or (clock.stopped and settings.expired)
            if stopped or self.stalled or self.gave_up:
                self.model.interruptSolve()
