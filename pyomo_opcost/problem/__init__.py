"""The front of the library: a model with its forecasts, and the questions that it answers."""

from pyomo_opcost.problem.error_bars import ErrorBars
from pyomo_opcost.problem.files import Files
from pyomo_opcost.problem.plans import Plans
from pyomo_opcost.problem.trade_offs import TradeOffs


class Problem(TradeOffs, ErrorBars, Plans, Files):
    """A Pyomo block with one active Objective, and the Predictions that its Params hold.

    The block is read once, as it stands, and never changed. Every call that solves takes
    `solver`, `method`, `time_limit`, `rel_gap`, `tee`, `solver_options` and `progress`.
    """
