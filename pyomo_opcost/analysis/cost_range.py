"""The least and greatest best-policy value over all good models: the paper's eq. 11."""

from __future__ import annotations

from dataclasses import replace

from scipy import stats

from pyomo_opcost.analysis.call import Call, bias_of
from pyomo_opcost.analysis.report import Warned, report
from pyomo_opcost.analysis.solve import answer, sequential
from pyomo_opcost.arrays import INF
from pyomo_opcost.errors import DataError
from pyomo_opcost.formulations import OPTIMISTIC, PESSIMISTIC, Goal
from pyomo_opcost.formulations.duality import DUALITY
from pyomo_opcost.methods.plan import Plan, make_plan
from pyomo_opcost.methods.run import explore, run
from pyomo_opcost.methods.search import Outcome, Search
from pyomo_opcost.policy import Cell
from pyomo_opcost.policy.diagnosis import conflict
from pyomo_opcost.policy.intervals import safe_value
from pyomo_opcost.policy.variants import elastic
from pyomo_opcost.regression import Space
from pyomo_opcost.regression.sets.support import enclose
from pyomo_opcost.results import CostRange, Result
from pyomo_opcost.tables.data import exactly_one, number


def slack_of(
    space: Space, loss_slack: float | None, relative_slack: float | None, confidence: float | None
) -> float:
    """How far a good model's loss may rise."""
    name, value = exactly_one(
        loss_slack=loss_slack, relative_slack=relative_slack, confidence=confidence
    )
    value = number(name, value, 0)
    if name == "confidence":
        return _f_test_slack(space, value)
    return value * (space.least if name == "relative_slack" else 1.0)


def cost_range(call: Call, slack: float) -> CostRange:
    goals = [Goal.extreme(side, slack) for side in (OPTIMISTIC, PESSIMISTIC)]
    # A method that suits one end rarely suits the other, so it need only fit one of them.
    plans = _plans(call, goals)
    nominal, search = sequential(call), call.search
    whole, ends = search.settings, dict[int, Result]()
    for goal, plan in sorted(zip(goals, plans, strict=True), key=lambda pair: pair[1].needs_bounds):
        # The first end leaves the second at least half of the time.
        share = 0.0 if ends or whole.deadline == INF else whole.seconds_left / 2
        search.settings = replace(whole, deadline=whole.deadline - share)
        ends[goal.side] = range_end(call, goal, plan)
    return CostRange(ends[OPTIMISTIC], nominal, ends[PESSIMISTIC], slack)


def range_end(call: Call, goal: Goal, plan: Plan) -> Result:
    search = call.search
    question = f"{bias_of(goal.side).capitalize()} end, loss slack {goal.max_rise:.6g}"
    witness = infeasible_good_model(search, goal, plan)
    if witness.point is not None:
        rows = conflict(search.policy, witness.point.predictions, search.settings)
        note = Warned(
            "A good model leaves no feasible policy, so the pessimistic end is infinite. Under it "
            f"these cannot all hold: {rows}."
        )
        return report(
            call,
            goal,
            witness,
            question=question,
            method=plan.method,
            c1=None,
            bias="pessimistic",
            notes=[note],
        )
    outcome = run(search, goal, plan)
    if witness.bound < -1e-6:  # an infinite end has not been ruled out
        outcome = replace(outcome, bound=-INF)
    return answer(call, goal, plan, outcome, question)


def _plans(call: Call, goals: list[Goal]) -> list[Plan]:
    plans, refusals = [], []
    for goal in goals:
        try:
            plans.append(make_plan(call.search, goal, call.method))
        except DataError as refusal:
            refusals.append(refusal)
            plans.append(make_plan(call.search, goal, None))
    if len(refusals) == len(goals):
        raise refusals[0]
    return plans


def infeasible_good_model(search: Search, goal: Goal, plan: Plan) -> Outcome:
    """A good model with no feasible policy, or else a bound on −(the worst total violation)."""
    policy = search.policy
    at_risk = goal.is_extreme and goal.side == PESSIMISTIC and policy.cell is not Cell.OBJECTIVE
    if not at_risk or plan.formulation is DUALITY:
        return Outcome(None, 0.0, "highs")
    box = search.space.linked(enclose(search.space, goal.max_rise, search.settings)[1])
    if safe_value(policy, box.low, box.high, search.settings) < INF:
        return Outcome(None, 0.0, "highs")
    _, outcome = explore(search, elastic(policy, policy.predicted_rows), goal, 1e-4)
    point = None if outcome.point is None else search.evaluate(outcome.point.z)
    return replace(outcome, point=point if point is not None and point.value == INF else None)


def _f_test_slack(space: Space, confidence: float) -> float:
    """RSS·k/(n − k)·F(k, n − k), with k the number of coefficients, the intercept included."""
    if not 0 < confidence < 1:
        raise DataError(f"confidence must lie strictly between 0 and 1, not {confidence:g}.")
    spec = space.fittings[0].spec
    rank, rows = int((~space.fittings[0].frame.flat).sum()), spec.training.factor.rows
    obstacles = {
        "there are several regressions": len(space.fittings) > 1,
        f"the loss is {spec.loss.name}": spec.training.rows is not None,
        "there is a penalty or a ball": spec.ridge or spec.lasso or spec.radius,
        "there are no more rows than coefficients": rows <= rank,
    }
    if found := [reason for reason, applies in obstacles.items() if applies]:
        raise DataError(
            "`confidence` rests on the F-test of one ordinary least-squares fit, but "
            f"{' and '.join(found)}. Use `relative_slack` or `loss_slack`."
        )
    return space.least * rank / (rows - rank) * float(stats.f.ppf(confidence, rank, rows - rank))
