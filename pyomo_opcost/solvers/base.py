"""What every solver adapter takes and returns."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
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

    def with_grace(self) -> Settings:
        """A little more time, for the small solves without which there is no answer at all."""
        return replace(self, deadline=self.deadline + 0.5)

    def auxiliary(self) -> Settings:
        """For side problems, such as bounds, that the caller's choice of solver is not about."""
        return replace(self, solver=None, options={}, tee=False)


@dataclass(frozen=True)
class Solver:
    """An adapter and what it can take."""

    name: str
    takes: frozenset[Feature]
    run: Callable[[StandardForm, Settings], Solution]
