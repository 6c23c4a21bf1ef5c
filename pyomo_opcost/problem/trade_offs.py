"""The fit traded against the policy's value, as in the paper."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np
import pandas as pd

from pyomo_opcost.analysis import breakpoints, budget, grid, solve, sweep
from pyomo_opcost.analysis.call import Call, CallOptions, Options
from pyomo_opcost.analysis.halfspaces import halfspaces
from pyomo_opcost.analysis.report import warn_about
from pyomo_opcost.arrays import Array
from pyomo_opcost.problem.base import Declared
from pyomo_opcost.results import Explanation, Result


class TradeOffs(Declared):
    def solve(
        self, bias: str | None = None, c1: float = 0.0, **options: Unpack[CallOptions]
    ) -> Result:
        """Minimise loss ± c1·(the best policy's value). With no bias: fit, then optimise."""
        result = self._perform(options, lambda call: solve.solve(call, bias, c1))
        warn_about(result)
        return result

    def explain(self, bias: str | None = None, **options: Unpack[Options]) -> Explanation:
        """Where the predictions enter, and the method and solver that `solve` would use."""
        return solve.explain(Call(self._declaration, options), bias)

    def budget(
        self,
        *,
        at_most: float | None = None,
        at_least: float | None = None,
        **options: Unpack[CallOptions],
    ) -> Result:
        """The best-fitting model under which the best policy's value meets the target."""
        goal = budget.budget_goal(self._declaration, at_most, at_least)
        result = self._perform(options, lambda call: budget.budget(call, goal))
        warn_about(result)
        return result

    def halfspaces(
        self,
        *,
        at_most: float | None = None,
        at_least: float | None = None,
        average: bool = False,
        max_rows: int = 100,
        **options: Unpack[Options],
    ) -> tuple[Array, Array]:
        """(A, b) with A·β ≤ b for every β whose policy value meets the target.

        The intercept, if any, is the last column. `average` gives the paper's single half-space.
        """
        goal = budget.budget_goal(self._declaration, at_most, at_least)
        return self._perform(options, lambda call: halfspaces(call, goal, average, max_rows))

    def sweep(
        self,
        bias: str,
        c1: Iterable[float] | None = None,
        *,
        test: tuple[Any, Any] | None = None,
        n_jobs: int = 1,
        **options: Unpack[Options],
    ) -> sweep.Sweep:
        """A Result for each c1, by default for `c1_grid(bias)`. `test` is held-out (X, y)."""

        def work(call: Call) -> sweep.Sweep:
            values = grid.c1_grid(call, bias) if c1 is None else c1
            return sweep.sweep(call, bias, values, test, n_jobs)

        return self._perform(options, work)

    def c1_grid(
        self, bias: str, *, loss_rise: float = 0.1, points: int = 21, **options: Unpack[Options]
    ) -> np.ndarray[Any, np.dtype[np.float64]]:
        """Evenly spaced c1 from 0 to where the loss has risen by about the share `loss_rise`."""
        return self._perform(options, lambda call: grid.c1_grid(call, bias, loss_rise, points))

    def breakpoints(self, bias: str, c1_max: float, **options: Unpack[Options]) -> pd.DataFrame:
        """A row for each c1 up to `c1_max` at which the set of best policies changes."""
        return self._perform(options, lambda call: breakpoints.breakpoints(call, bias, c1_max))
