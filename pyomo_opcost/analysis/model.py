"""The program behind each question, as people and files should see it."""

from __future__ import annotations

from pyomo_opcost.analysis.budget import unreachable
from pyomo_opcost.analysis.call import Call
from pyomo_opcost.analysis.cost_range import infeasible_good_model
from pyomo_opcost.analysis.robust import robust
from pyomo_opcost.arrays import Array
from pyomo_opcost.errors import InfeasibleError, warn
from pyomo_opcost.formulations import Draft, Goal
from pyomo_opcost.formulations.bilevel import BILEVEL
from pyomo_opcost.formulations.envelope import ENVELOPE
from pyomo_opcost.methods.direct import draft_for
from pyomo_opcost.methods.incumbent import first_point
from pyomo_opcost.methods.plan import formulations_for, make_plan
from pyomo_opcost.methods.run import find_incumbent, proved_region, run
from pyomo_opcost.methods.verify import verify
from pyomo_opcost.program import Program, constant
from pyomo_opcost.results import Status

_GENERATED = (
    "It holds only the {} that were generated in solving it, so it is exact for these settings "
    "and no others."
)


def program_for(call: Call, goal: Goal) -> tuple[Program, str]:
    """The program whose optimum answers the goal, and a description of it."""
    search = call.search
    if not (goal.value_weight or goal.is_budget):
        point = search.require_policy(search.nominal, "at the fitted predictions")
        draft = Draft(search.instance, goal, search.scale(goal), plain=True)
        _show_policy(draft, point.decision.x)
        text = "The regression alone. The policy's variables are fixed at the best policy."
        return draft.finish(constant(0.0)), text
    plan = make_plan(search, goal, call.method or formulations_for(search, goal.side)[0].name)
    text, region = f"Formulation '{plan.formulation.name}': {plan.formulation.summary}.", None
    first_point(search)
    if infeasible_good_model(search, goal, plan).point is not None:
        raise InfeasibleError(
            "A good model leaves no feasible policy, so this end of the range is infinite and no "
            "model has it as its optimum. Lower the slack."
        )
    if plan.needs_bounds:
        if not find_incumbent(search, goal, plan):
            raise unreachable(search, goal, plan)
        region = proved_region(search, goal, plan)
        text += " The bounds on the predictions are derived for these settings and no others."
    shown = None
    if plan.formulation in (ENVELOPE, BILEVEL):
        outcome = run(search, goal, plan)
        if outcome.point is None:
            raise unreachable(search, goal, plan)
        if verify(search, goal, outcome.point, outcome.bound).status is not Status.OPTIMAL:
            warn("Policy generation stopped before a proof, so this model gives only a bound.")
        text += " " + _GENERATED.format("policies")
        if plan.formulation is ENVELOPE:
            shown = outcome.point.decision.x
            text += " The policy's variables are fixed at a best policy."
    draft = draft_for(search, goal, region, plain=True)
    if shown is not None:
        _show_policy(draft, shown)
    return draft.finish(plan.formulation.value(draft)), text


def robust_program(call: Call, slack: float) -> tuple[Program, str]:
    result, scenarios = robust(call, slack)
    if result.status is not Status.OPTIMAL:
        warn("Scenario generation stopped before a proof, so this model gives only a bound.")
    return scenarios.master(), "The robust policy. " + _GENERATED.format("worst-case models")


def _show_policy(draft: Draft, x: Array | None) -> None:
    """The user's variables, fixed at `x`, where the formulation has no use for them."""
    policy = draft.instance.policy
    assert x is not None
    draft.predictions  # noqa: B018 (adds them)
    draft.program.variables("policy", policy.columns, lower=x, upper=x)
