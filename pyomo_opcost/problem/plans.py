"""Should the plan change?"""

from __future__ import annotations

from typing import Unpack

from pyomo_opcost.analysis import robust
from pyomo_opcost.analysis.call import Options
from pyomo_opcost.analysis.cost_range import slack_of
from pyomo_opcost.analysis.report import warn_about
from pyomo_opcost.problem.base import Declared
from pyomo_opcost.results import Result


class Plans(Declared):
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
