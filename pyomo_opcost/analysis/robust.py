"""The one policy that is best in its worst case over the good models: eq. 10 and eq. 12.

min over x of  max over good β of  cost(x, β)   s.t.  each row holds for every good β
"""

from __future__ import annotations

from pyomo_opcost.analysis.call import Call
from pyomo_opcost.analysis.report import report
from pyomo_opcost.errors import DataError
from pyomo_opcost.formulations import OPTIMISTIC, PESSIMISTIC, Goal
from pyomo_opcost.methods.multiplier import matching_c1
from pyomo_opcost.methods.plan import make_plan
from pyomo_opcost.methods.run import run
from pyomo_opcost.methods.scenarios import SCENARIOS, Scenarios
from pyomo_opcost.policy import Cell
from pyomo_opcost.results import Result


def robust(call: Call, slack: float) -> tuple[Result, Scenarios]:
    search, goal = call.search, Goal.extreme(PESSIMISTIC, slack)
    if call.method not in (None, SCENARIOS):
        raise DataError(f"method={call.method!r} does not fit robust(). Choose {SCENARIOS!r}.")
    search.require_policy(search.nominal, "at the fitted predictions")
    scenarios, adaptive, c1, notes = Scenarios(search, slack), None, None, []
    if search.policy.cell is Cell.OBJECTIVE and search.instance.is_convex(PESSIMISTIC):
        adaptive = run(search, goal, make_plan(search, goal, None)).point
    if adaptive is not None:
        c1 = matching_c1(search, goal, adaptive)
        scenarios.add_objective(adaptive.predictions)
    outcome = scenarios.solve()
    if adaptive is not None and outcome.point is not None:
        price = outcome.point.value - adaptive.value
        if price > 10 * search.settings.rel_gap * search.value_size(adaptive):
            notes.append(
                "A policy chosen for each good model would do no worse than "
                f"{search.policy.sense * adaptive.value:.7g}. Committing to one policy costs "
                f"{price:.4g} more, as an integer policy cannot be a blend."
            )
    question = f"Robust policy, loss slack {slack:.6g}"
    # The worst case is minimised, so its bound is a lower one, like that of an optimistic end.
    result = report(
        call,
        Goal.extreme(OPTIMISTIC, slack),
        outcome,
        question=question,
        method=SCENARIOS,
        c1=c1,
        bias="pessimistic",
        notes=notes,
        committed=True,
    )
    return result, scenarios
