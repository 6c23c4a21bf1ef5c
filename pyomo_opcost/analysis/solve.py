"""The sequential process, and the simultaneous one at a given C1."""

from __future__ import annotations

from pyomo_opcost.analysis.call import Call, bias_of, side_of
from pyomo_opcost.analysis.report import Warned, report
from pyomo_opcost.arrays import INF
from pyomo_opcost.errors import DataError
from pyomo_opcost.formulations import OPTIMISTIC, Goal
from pyomo_opcost.formulations.bilevel import BILEVEL, MARGIN
from pyomo_opcost.methods.multiplier import matching_c1
from pyomo_opcost.methods.plan import Plan, make_plan
from pyomo_opcost.methods.run import run
from pyomo_opcost.methods.search import Outcome, Point, Search
from pyomo_opcost.policy import Cell
from pyomo_opcost.results import Explanation, Result
from pyomo_opcost.solvers import choose_solver
from pyomo_opcost.tables.data import number

_EDGE = Warned(
    "This model lies on the edge of those under which some policy is feasible, so that edge, and "
    "not the fit, limits the answer."
)
_STEPS = (
    "Exact up to a margin: a policy counts as feasible until one of its rows is broken by "
    f"{MARGIN:g} of that row's unit."
)
_UNDETERMINED = (
    "The training data cannot tell apart the effects of {}, yet the new rows depend on them. "
    "These are the smallest coefficients that fit; add `ridge` to choose on purpose."
)


def trade_off(bias: str | None, c1: float) -> Goal:
    c1 = number("c1", c1, 0)
    if bias is None and c1:
        raise DataError(f"c1={c1:g} needs a bias: 'optimistic' or 'pessimistic'.")
    return Goal.trade_off(OPTIMISTIC if bias is None else side_of(bias), c1)


def solve(call: Call, bias: str | None, c1: float) -> Result:
    goal = trade_off(bias, c1)
    if not c1:
        _check_sequential(call, bias)
        return sequential(call, bias)
    question = f"{bias_of(goal.side).capitalize()}, c1 = {c1:g}"
    plan = make_plan(call.search, goal, call.method)
    return answer(call, goal, plan, run(call.search, goal, plan), question)


def sequential(call: Call, bias: str | None = None) -> Result:
    search, goal = call.search, trade_off(bias, 0.0)
    point = search.require_policy(search.nominal, "at the fitted predictions")
    notes = (
        [Warned(_UNDETERMINED.format(search.space.collinear()))] if search.space.free.any() else []
    )
    outcome = Outcome(point, -search.space.slop, "highs")
    return report(
        call,
        goal,
        outcome,
        question="Sequential",
        method="sequential",
        c1=0.0,
        bias=bias,
        notes=notes,
    )


def answer(call: Call, goal: Goal, plan: Plan, outcome: Outcome, question: str) -> Result:
    """The Result of a plan's outcome, with what the user should know in reading it."""
    search, point, notes = call.search, outcome.point, list[str]()
    if point is not None and _on_edge(search, point):
        notes.append(_EDGE)
    if plan.formulation is BILEVEL:
        notes.append(_STEPS)
    c1: float | None = goal.value_weight
    if point is not None and (goal.is_extreme or goal.is_budget):
        c1 = matching_c1(search, goal, point)
    return report(
        call,
        goal,
        outcome,
        question=question,
        method=plan.method,
        c1=c1,
        bias=bias_of(goal.side),
        notes=notes,
    )


def explain(call: Call, bias: str | None) -> Explanation:
    search, goal = call.search, trade_off(bias, 1.0 if bias else 0.0)
    policy = search.policy
    kind = (
        f"{'an integer' if policy.is_integer else 'a linear'} policy with "
        f"{len(policy.columns)} variables and {len(policy.rows)} constraints"
    )
    if bias is None:
        _check_sequential(call, bias)
        reason = "the regression is fitted first, and the policy is solved once at its predictions."
        return Explanation(
            None, policy.cell.value, kind, search.space.convex, "sequential", "highs", reason
        )
    plan = make_plan(search, goal, call.method)
    convex = search.instance.is_convex(goal.side)
    return Explanation(
        bias, policy.cell.value, kind, convex, plan.method, plan.solver, plan.reason + "."
    )


def _check_sequential(call: Call, bias: str | None) -> None:
    """The policy alone always runs on HiGHS, but a misspelt choice should not pass unseen."""
    choose_solver(set(), call.search.settings.solver)
    if bias is None and call.method not in (None, "sequential"):
        raise DataError(f"method={call.method!r} needs a bias: 'optimistic' or 'pessimistic'.")


def _on_edge(search: Search, point: Point) -> bool:
    """Whether a small step, away from the feasible side of the best fit, leaves no policy."""
    if search.policy.cell is Cell.OBJECTIVE or not point.z.any() or search.settings.expired:
        return False
    step = 1e-4 if search.nominal.finite else -1e-4
    return search.probe(point.z * (1 + step)).value == INF
