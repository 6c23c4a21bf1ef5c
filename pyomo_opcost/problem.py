"""The front of the library: a policy block with its predictions, and the questions it answers."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, Unpack

import numpy as np
import pandas as pd

from pyomo_opcost.analysis import breakpoints, budget, cost_range, grid, robust, solve, sweep
from pyomo_opcost.analysis.call import Call, Options
from pyomo_opcost.analysis.cost_range import slack_of
from pyomo_opcost.analysis.declaration import declare
from pyomo_opcost.analysis.halfspaces import halfspaces
from pyomo_opcost.analysis.report import warn_about
from pyomo_opcost.arrays import Array
from pyomo_opcost.errors import Interrupted
from pyomo_opcost.export.files import file_format, write_program
from pyomo_opcost.export.question import Question
from pyomo_opcost.program.pyomo_model import to_pyomo
from pyomo_opcost.regression import Prediction
from pyomo_opcost.results import CostRange, Explanation, Result

T = TypeVar("T")


class Problem:
    """A Pyomo block with one active Objective, and the Predictions that its Params hold.

    The block is read once, as it stands, and never changed. Every call that solves takes
    `solver`, `method`, `time_limit`, `rel_gap`, `tee`, `solver_options` and `progress`.
    """

    def __init__(self, block: Any, *predictions: Prediction) -> None:
        self._declaration = declare(block, predictions)

    def __repr__(self) -> str:
        policy, regressions = self._declaration.policy, len(self._declaration.specs)
        return (
            f"Problem({len(policy.columns)} variables, {len(policy.rows)} constraints, "
            f"predictions from {regressions} regression{'s' * (regressions > 1)} "
            f"in {policy.cell.value})"
        )

    def solve(self, bias: str | None = None, c1: float = 0.0, **options: Unpack[Options]) -> Result:
        """Minimise loss ± c1·(the best policy's value). With no bias: fit, then optimise."""
        result = self._perform(options, lambda call: solve.solve(call, bias, c1))
        warn_about(result)
        return result

    def explain(self, bias: str | None = None, **options: Unpack[Options]) -> Explanation:
        """Where the predictions enter, and the method and solver that `solve` would use."""
        return solve.explain(Call(self._declaration, options), bias)

    def cost_range(
        self,
        *,
        loss_slack: float | None = None,
        relative_slack: float | None = None,
        confidence: float | None = None,
        doubt: float | None = None,
        **options: Unpack[Options],
    ) -> CostRange:
        """The least and greatest value of the best policy over all good models.

        With `doubt`, an end stops once its bound lies within that share of its move from the
        nominal value.
        """
        slacks = (loss_slack, relative_slack, confidence)
        ends = self._perform(
            options, lambda call: cost_range.cost_range(call, slack_of(call, *slacks), doubt)
        )
        warn_about(ends.optimistic, ends.nominal, ends.pessimistic)
        return ends

    def budget(
        self,
        *,
        at_most: float | None = None,
        at_least: float | None = None,
        **options: Unpack[Options],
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

    def robust(
        self,
        *,
        loss_slack: float | None = None,
        relative_slack: float | None = None,
        confidence: float | None = None,
        **options: Unpack[Options],
    ) -> Result:
        """The one policy that is best in its worst case over the good models."""
        slacks = (loss_slack, relative_slack, confidence)
        result = self._perform(options, lambda call: robust.robust(call, slack_of(call, *slacks)))
        warn_about(result)
        return result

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

    def to_pyomo(self, bias: str | None = None, c1: float = 0.0, **question: Any) -> Any:
        """A new ConcreteModel, with blocks `regression` and `policy`, for a call's problem.

        By default it is the problem of `solve(bias, c1)`. With `loss_slack`, `relative_slack` or
        `confidence` it is that end of `cost_range`, or with `robust=True` that of `robust`. With
        `at_most` or `at_least` it is that of `budget`. Its optimum is the Result's `objective`.
        """
        asked, options = Question.split(bias, c1, question)
        return self._perform(options, lambda call: to_pyomo(asked.program(call)[0]))

    def write(
        self,
        path: str | os.PathLike[str],
        bias: str | None = None,
        c1: float = 0.0,
        **question: Any,
    ) -> None:
        """Write the model of `to_pyomo` as `.lp`, `.mps` or `.nl`."""
        file_format(path)
        asked, options = Question.split(bias, c1, question)
        try:
            program, text = self._perform(options, asked.program)
        except Interrupted:
            raise Interrupted from None  # no file is written
        given = {"bias": bias, "c1": c1, **question, "progress": None}
        settings = ", ".join(f"{name}={value}" for name, value in given.items() if value)
        write_program(program, path, f"pyomo_opcost ({settings}). {text}", ("regression", "policy"))

    def _perform(self, options: Options, work: Callable[[Call], T]) -> T:
        return Call(self._declaration, options).perform(work)
