"""Should the plan change?"""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from typing import Any, Self, Unpack

from pyomo_opcost.analysis import robust
from pyomo_opcost.analysis.call import Options
from pyomo_opcost.analysis.cost_range import slack_of
from pyomo_opcost.analysis.report import warn_about
from pyomo_opcost.problem.base import Declared
from pyomo_opcost.results import Result


class Plans(Declared):
    def with_plan(self, plan: Result | Mapping[str, Any]) -> Self:
        """A new Problem with the plan fixed, which answers every question about that plan.

        A `Result` fixes the first stage: every variable that is not in `recourse`. A dict by
        variable name, of Series, dicts or numbers, fixes just those entries.

        Raises `DataError` for an unknown variable or index, a fraction in an integer variable, or
        a plan that breaks a bound or a constraint whatever the forecast.
        """
        problem = copy(self)
        problem._declaration = self._declaration.with_plan(plan)
        return problem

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
