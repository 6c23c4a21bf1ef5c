"""What every solver adapter takes and returns."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.program import Feature, StandardForm


class Termination(Enum):
    OPTIMAL = auto()
    STOPPED = auto()  # at a limit, or short of full accuracy
    INFEASIBLE = auto()
    UNBOUNDED = auto()


@dataclass(frozen=True)
class Solution:
    termination: Termination
    x: Array | None = None
    bound: float = -INF
    """A lower bound on the optimum. It comes from the dual side, never from `x`."""
    solver: str = ""


@dataclass(frozen=True)
class Settings:
    """The caller's choices for one call."""

    solver: str | None = None
    rel_gap: float = 1e-6
    deadline: float = INF
    """On the clock of `time.monotonic`."""
    tee: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    @property
    def expired(self) -> bool:
        return self.seconds_left == 0

    def with_grace(self, seconds: float = 0.5) -> Settings:
        """A little more time, for the small solves without which there is no answer at all."""
        return replace(self, deadline=self.deadline + seconds)

    def auxiliary(self) -> Settings:
        """For side problems, such as bounds, that the caller's choice of solver is not about."""
        return replace(self, solver=None, options={}, tee=False)


@dataclass(frozen=True)
class Solver:
    """An adapter and what it can take."""

    name: str
    takes: frozenset[Feature]
    run: Callable[[StandardForm, Settings], Solution]


def unbounded_if_feasible(
    form: StandardForm, settings: Settings, run: Callable[[StandardForm, Settings], Solution]
) -> Solution:
    """Settles "infeasible or unbounded", by solving with no objective."""
    if not (form.cost.any() or form.curvature.coef.any()):
        return Solution(Termination.INFEASIBLE)
    found = run(replace(form, cost=0 * form.cost, curvature=form.curvature * 0.0), settings)
    return Solution(found.termination if found.x is None else Termination.UNBOUNDED)


@contextmanager
def deferred_ctrl_c() -> Iterator[Callable[[], bool]]:
    """Yields "was Ctrl-C pressed?" for a solver's callback, and delivers the signal afterwards.

    HiGHS and Clarabel swallow a KeyboardInterrupt that is raised inside a callback.
    """
    pressed: list[Any] = []
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield lambda: False
        return
    signal.signal(signal.SIGINT, lambda *arguments: pressed.append(arguments))
    try:
        yield lambda: bool(pressed)
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            handler(*pressed[0])
