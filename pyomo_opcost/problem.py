"""The front of the library: a policy block with its predictions, and the questions it answers."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np
import pandas as pd

from pyomo_opcost.analysis import breakpoints, budget, cost_range, grid, robust, solve, sweep
from pyomo_opcost.analysis.call import Call, Options, side_of
from pyomo_opcost.analysis.declaration import declare
from pyomo_opcost.analysis.halfspaces import halfspaces
from pyomo_opcost.analysis.report import warn_about
from pyomo_opcost.arrays import Array
from pyomo_opcost.errors import DataError
from pyomo_opcost.export import model
from pyomo_opcost.export.files import file_format, write_program
from pyomo_opcost.formulations import Goal
from pyomo_opcost.program import Program
from pyomo_opcost.program.pyomo_model import to_pyomo
from pyomo_opcost.regression import Prediction
from pyomo_opcost.results import CostRange, Explanation, Result


class Problem:
    """A Pyomo block with one active Objective, and the Predictions that its Params hold.

    The block is read once, as it stands, and never changed. Every call that solves takes
    `solver`, `method`, `time_limit`, `rel_gap`, `tee` and `solver_options`.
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
        result = solve.solve(self._call(options), bias, c1)
        warn_about(result)
        return result

    def explain(self, bias: str | None = None, **options: Unpack[Options]) -> Explanation:
        """Where the predictions enter, and the method and solver that `solve` would use."""
        return solve.explain(self._call(options), bias)

    def cost_range(
        self,
        *,
        loss_slack: float | None = None,
        relative_slack: float | None = None,
        confidence: float | None = None,
        **options: Unpack[Options],
    ) -> CostRange:
        """The least and greatest value of the best policy over all good models."""
        call = self._call(options)
        slack = cost_range.slack_of(call.search.space, loss_slack, relative_slack, confidence)
        ends = cost_range.cost_range(call, slack)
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
        goal = budget.budget_goal(self._declaration.policy, at_most, at_least)
        result = budget.budget(self._call(options), goal)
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
        goal = budget.budget_goal(self._declaration.policy, at_most, at_least)
        return halfspaces(self._call(options), goal, average, max_rows)

    def robust(
        self,
        *,
        loss_slack: float | None = None,
        relative_slack: float | None = None,
        confidence: float | None = None,
        **options: Unpack[Options],
    ) -> Result:
        """The one policy that is best in its worst case over the good models."""
        call = self._call(options)
        slack = cost_range.slack_of(call.search.space, loss_slack, relative_slack, confidence)
        result, _ = robust.robust(call, slack)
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
        call = self._call(options)
        values = grid.c1_grid(call, bias) if c1 is None else c1
        return sweep.sweep(call, bias, values, test, n_jobs)

    def c1_grid(
        self, bias: str, *, loss_rise: float = 0.1, points: int = 21, **options: Unpack[Options]
    ) -> np.ndarray[Any, np.dtype[np.float64]]:
        """Evenly spaced c1 from 0 to where the loss has risen by about the share `loss_rise`."""
        return grid.c1_grid(self._call(options), bias, loss_rise, points)

    def breakpoints(self, bias: str, c1_max: float, **options: Unpack[Options]) -> pd.DataFrame:
        """A row for each c1 up to `c1_max` at which the set of best policies changes."""
        return breakpoints.breakpoints(self._call(options), bias, c1_max)

    def to_pyomo(self, bias: str | None = None, c1: float = 0.0, **question: Any) -> Any:
        """A new ConcreteModel, with blocks `regression` and `policy`, for a call's problem.

        By default it is the problem of `solve(bias, c1)`. With `loss_slack`, `relative_slack` or
        `confidence` it is that end of `cost_range`, or with `robust=True` that of `robust`. With
        `at_most` or `at_least` it is that of `budget`. Its optimum is the Result's `objective`.
        """
        return to_pyomo(self._program(bias, c1, **question)[0])

    def write(
        self,
        path: str | os.PathLike[str],
        bias: str | None = None,
        c1: float = 0.0,
        **question: Any,
    ) -> None:
        """Write the model of `to_pyomo` as `.lp`, `.mps` or `.nl`."""
        file_format(path)
        program, text = self._program(bias, c1, **question)
        asked = {"bias": bias, "c1": c1, **question}
        settings = ", ".join(f"{name}={value}" for name, value in asked.items() if value)
        write_program(program, path, f"pyomo_opcost ({settings}). {text}", ("regression", "policy"))

    def _program(
        self,
        bias: str | None,
        c1: float,
        *,
        loss_slack: float | None = None,
        relative_slack: float | None = None,
        confidence: float | None = None,
        at_most: float | None = None,
        at_least: float | None = None,
        robust: bool = False,
        **options: Unpack[Options],
    ) -> tuple[Program, str]:
        call, slacks = self._call(options), (loss_slack, relative_slack, confidence)
        ranged = robust or slacks != (None, None, None)
        budgeted = (at_most, at_least) != (None, None)
        if bool(c1) + ranged + budgeted > 1 or (bias and (budgeted or robust)):
            raise DataError(
                "Ask one question: a bias with c1 or a slack, a budget, or robust=True."
            )
        if budgeted:
            return model.program_for(
                call, budget.budget_goal(call.search.policy, at_most, at_least)
            )
        if not ranged:
            return model.program_for(call, solve.trade_off(bias, c1))
        slack = cost_range.slack_of(call.search.space, *slacks)
        if robust:
            return model.robust_program(call, slack)
        return model.program_for(call, Goal.extreme(side_of(bias), slack))

    def _call(self, options: Options) -> Call:
        return Call(self._declaration, options)
