"""The one policy that is best in its worst case over the good models: eq. 10 and eq. 12.

min over x of  max over good β of  cost(x, β)   s.t.  each row holds for every good β
"""

from __future__ import annotations

from pyomo_opcost.analysis.call import Call
from pyomo_opcost.analysis.multiplier import matching_c1
from pyomo_opcost.analysis.plans.safest import Safest
from pyomo_opcost.analysis.report import report
from pyomo_opcost.engine import advance_all
from pyomo_opcost.errors import InfeasibleError
from pyomo_opcost.formulations import PESSIMISTIC, Goal
from pyomo_opcost.policy import Cell
from pyomo_opcost.results import Result
from pyomo_opcost.tolerances import CONFLICT

_RECOURSE = (
    "If some variables are chosen after the truth is known, name them in Problem(..., recourse=)."
)


def robust(call: Call, slack: float) -> Result:
    if call.declaration.recourse is not None:
        return Safest(call, slack).search()
    try:
        return _static(call, slack)
    except InfeasibleError as error:
        if call.evaluator.nominal.finite:
            error.args = (f"{error} {_RECOURSE}",)
        raise


def _static(call: Call, slack: float) -> Result:
    evaluator, goal = call.evaluator, Goal.extreme(PESSIMISTIC, slack)
    run, adaptive, c1, notes = call.prepare(Goal.robust(slack), call.method), None, None, []
    evaluator.require_policy(evaluator.nominal)
    if evaluator.policy.cell is Cell.OBJECTIVE and evaluator.structure.is_convex(PESSIMISTIC):
        # Its models are the scenarios that matter most.
        with call.settings.clock.share(call.settings.seconds_left / 2):
            adaptive = run.ask(goal)
    advance_all([run])
    found = run.certificate.incumbent
    if adaptive is not None and adaptive.incumbent is not None and found is not None:
        c1 = matching_c1(evaluator, goal, adaptive.incumbent.point)
        price = found.score + adaptive.bound
        if price > CONFLICT * found.yardstick.allowed(call.settings.rel_gap):
            notes.append(
                "A policy chosen for each good model would do no worse than "
                f"{evaluator.instance.shown(-adaptive.bound):.7g}. Committing to one policy costs "
                f"{price:.4g} more, as an integer policy cannot be a blend."
            )
    question = f"Robust policy, loss slack {slack:.6g}"
    return report(call, run, question=question, c1=c1, bias="pessimistic", notes=notes)
