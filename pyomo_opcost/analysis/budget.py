"""The best-fitting model whose policy value meets a target: the paper's hard constraint."""

from __future__ import annotations

from pyomo_opcost.analysis.call import Call
from pyomo_opcost.analysis.solve import answer
from pyomo_opcost.arrays import INF
from pyomo_opcost.errors import InfeasibleError, OpCostError
from pyomo_opcost.formulations import Goal
from pyomo_opcost.methods.plan import Plan, make_plan
from pyomo_opcost.methods.region import region_at
from pyomo_opcost.methods.run import LADDER, run
from pyomo_opcost.methods.search import Search
from pyomo_opcost.policy import Policy
from pyomo_opcost.results import Result
from pyomo_opcost.tables.data import exactly_one, number


def budget_goal(policy: Policy, at_most: float | None, at_least: float | None) -> Goal:
    name, target = exactly_one(at_most=at_most, at_least=at_least)
    sign = 1 if name == "at_most" else -1
    return Goal.budget(sign * policy.sense, sign * number(name, target))


def target_text(policy: Policy, goal: Goal) -> str:
    sign = goal.side * policy.sense
    return f"at {'most' if sign > 0 else 'least'} {sign * goal.max_value:.7g}"


def budget(call: Call, goal: Goal) -> Result:
    search = call.search
    plan = make_plan(search, goal, call.method)
    outcome = run(search, goal, plan)
    if outcome.point is None and outcome.bound == INF:
        raise unreachable(search, goal, plan)
    return answer(call, goal, plan, outcome, f"Policy value {target_text(search.policy, goal)}")


def unreachable(search: Search, goal: Goal, plan: Plan) -> OpCostError:
    """The error that reports the nearest value any model reaches."""
    whole = region_at(search, goal.side, INF)
    farthest = LADDER[-1] * search.space.loss_size
    everywhere = not plan.needs_bounds or whole.finite
    for level in [INF] if everywhere else [share * search.space.loss_size for share in LADDER]:
        wider = Goal.extreme(goal.side, level)
        point = run(search, wider, plan).point if search.best(wider) else None
        if point is not None and search.gap(wider, point, whole.least_value) <= 1e-6:
            everywhere = True
            break
    point = search.best(Goal.extreme(goal.side, INF))
    assert point is not None
    nearest = search.policy.sense * point.value + 0.0
    scope = "" if everywhere else f" whose loss is within {farthest:.3g} of the least"
    found = "found in time" if search.settings.expired else "that can be reached"
    error = InfeasibleError(
        f"No model{scope} gives a policy value of {target_text(search.policy, goal)}. "
        f"The nearest value {found} is {nearest:.7g}."
    )
    error.nearest = nearest
    return error
