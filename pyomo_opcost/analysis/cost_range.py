"""The least and greatest best-policy value over all good models: the paper's eq. 11."""

from __future__ import annotations

from contextlib import suppress

from scipy import stats

from pyomo_opcost.analysis.call import Call, bias_of
from pyomo_opcost.analysis.report import Warned
from pyomo_opcost.analysis.solve import answer, sequential
from pyomo_opcost.engine import Run, advance_all, choices
from pyomo_opcost.errors import DataError
from pyomo_opcost.formulations import OPTIMISTIC, PESSIMISTIC, Goal
from pyomo_opcost.policy.diagnosis import conflict
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.regression import Space
from pyomo_opcost.results import CostRange, Result
from pyomo_opcost.tables.data import exactly_one, number
from pyomo_opcost.tolerances import FORGIVEN


def slack_of(
    call: Call, loss_slack: float | None, relative_slack: float | None, confidence: float | None
) -> float:
    """How far a good model's loss may rise."""
    name, value = exactly_one(
        loss_slack=loss_slack, relative_slack=relative_slack, confidence=confidence
    )
    value, space = number(name, value, 0), call.evaluator.space
    if name == "loss_slack":
        return value
    share = _f_test_share(space, value) if name == "confidence" else value
    return 0.0 if all(fitting.is_perfect for fitting in space.fittings) else share * space.least


def cost_range(call: Call, slack: float, doubt: float | None) -> CostRange:
    evaluator, settings = call.evaluator, call.settings
    goals = [Goal.end(side, slack) for side in (OPTIMISTIC, PESSIMISTIC)]
    # An end's gap is its doubt, less the noise that a gap forgives.
    gap = 0.0 if doubt is None else number("doubt", doubt, 0) - 2 * FORGIVEN
    # A method that suits one end rarely suits the other, so it need only fit one of them.
    fits = [call.method in [m.name for m in choices(evaluator.instance, goal)] for goal in goals]
    names = [call.method if fit or not any(fits) else None for fit in fits]
    runs = [call.prepare(goal, name, gap) for goal, name in zip(goals, names, strict=True)]
    with settings.clock.share(settings.seconds_left / 2), suppress(OutOfTimeError):
        evaluator.require_policy(evaluator.nominal)  # a hard policy may not starve the ends
    evaluator.require_policy(evaluator.nominal)
    advance_all(sorted(runs, key=lambda run: not evaluator.structure.is_convex(run.goal.side)))
    nominal = sequential(call, watched=False)
    ends = [_end(call, run, name) for run, name in zip(runs, names, strict=True)]
    return CostRange(ends[0], nominal, ends[1], slack)


def _end(call: Call, run: Run, name: str | None) -> Result:
    bias, point, notes = bias_of(run.goal.side), run.point, list[str]()
    if name != call.method:
        notes.append(f"method={call.method!r} does not fit the {bias} end, which took the default.")
    if point is not None and not point.finite:
        rows = conflict(call.evaluator.policy, point.predictions, call.settings)
        notes.append(
            Warned(
                "A good model leaves no feasible policy, so the pessimistic end is infinite. Under "
                f"it these cannot all hold: {rows}."
            )
        )
    return answer(call, run, f"{bias.capitalize()} end, loss slack {run.goal.max_rise:.6g}", notes)


def _f_test_share(space: Space, confidence: float) -> float:
    """k/(n − k)·F(k, n − k), with k the number of coefficients, the intercept included."""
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
    return rank / (rows - rank) * float(stats.f.ppf(confidence, rank, rows - rank))
