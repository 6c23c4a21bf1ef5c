"""How far off is the cost?"""

from __future__ import annotations

from typing import Unpack

from pyomo_opcost.analysis import cost_range
from pyomo_opcost.analysis.call import Options
from pyomo_opcost.analysis.cost_range import slack_of
from pyomo_opcost.analysis.report import warn_about
from pyomo_opcost.problem.base import Declared
from pyomo_opcost.results import CostRange


class ErrorBars(Declared):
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
