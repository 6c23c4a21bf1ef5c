"""One call of the public interface: its clock, its search, and the Results it returns."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any, TypedDict

from pyomo_opcost.analysis.declaration import Declaration
from pyomo_opcost.arrays import INF
from pyomo_opcost.errors import DataError
from pyomo_opcost.formulations import OPTIMISTIC, PESSIMISTIC
from pyomo_opcost.methods.search import Search
from pyomo_opcost.solvers import Settings
from pyomo_opcost.tables.data import number

SIDES = {"optimistic": OPTIMISTIC, "pessimistic": PESSIMISTIC}


class Options(TypedDict, total=False):
    """What every call that solves takes."""

    solver: str | None
    method: str | None
    time_limit: float | None
    rel_gap: float
    tee: bool
    solver_options: Mapping[str, Any] | None


class Call:
    def __init__(self, declaration: Declaration, options: Options) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
        self.declaration, self.options, self.started = declaration, options, time.monotonic()
        limit, solver = options.get("time_limit"), options.get("solver")
        if not isinstance(solver, str | None):
            raise DataError(
                f"`solver` must be a name such as 'highs', not {type(solver).__name__}."
            )
        if not isinstance(options.get("solver_options"), Mapping | None):
            raise DataError("`solver_options` must be a dict of option names and values.")
        if not isinstance(options.get("method"), str | None):
            raise DataError("`method` must be a name such as 'cuts'. explain() gives the default.")
        seconds = INF if limit in (None, INF) else number("time_limit", limit, 0)
        settings = Settings(
            solver=solver,
            rel_gap=max(number("rel_gap", options.get("rel_gap", 1e-6), 0), 1e-12),
            deadline=self.started + seconds,
            tee=bool(options.get("tee")),
            options=dict(options.get("solver_options") or {}),
        )
        self.method = options.get("method")
        self.search = Search(declaration.instance(settings), settings)


def side_of(bias: object) -> int:
    if not isinstance(bias, str) or bias not in SIDES:
        raise DataError(f"bias must be 'optimistic' or 'pessimistic', not {bias!r}.")
    return SIDES[bias]


def bias_of(side: int) -> str:
    return next(bias for bias, value in SIDES.items() if value == side)
