"""What every answer must satisfy.

A result is checked from both sides: its model is evaluated afresh, so it claims nothing that is
not attained, and the reference finds no model that is better.
"""

import numpy as np
import pytest

import pyomo_opcost as oc
from tests.conformance import references
from tests.conformance.case import SIDES
from tests.conformance.enumeration import extended
from tests.conformance.references import INF, Question
from tests.stress import readers

BEYOND_LP = ("logistic", "exponential")


def attained(case, result):
    """The loss and the cost V of the result's model, which the result must report."""
    assert result.status == "optimal"
    theta = case.theta(result)[None]
    loss, value = case.loss(theta, 1e-6)[0], case.value(theta, 1e-7)[0]
    assert result.loss == pytest.approx(loss, rel=1e-9)
    assert case.sense * result.policy_value == pytest.approx(value, rel=1e-6, abs=1e-6)
    if value < INF:
        slack, cost = _under(case, result, theta)
        assert slack >= -1e-6
        assert cost == pytest.approx(value, rel=1e-6, abs=1e-6)
    return loss, value


def _under(case, result, thetas):
    """The least slack and the greatest cost of the result's policy under these models."""
    u, v = extended(result.policy["x"].to_numpy()), extended(case.predictions(thetas))
    policy = case.enumeration
    assert np.array_equal(u[: policy.whole], u[: policy.whole].round())
    return (u @ policy.rows @ v.T).min(), (u @ policy.cost @ v.T).max()


def unbeaten(case, question, result):
    loss, value = attained(case, result)
    assert loss <= question.max_loss * (1 + 1e-6)
    assert question.side * value <= question.max_value + 1e-6 * (1 + abs(value))
    size = question.loss_weight * (loss - result.least_loss) + question.weight * abs(value)
    # The references close each step, whereas the library stays its stated margin beyond it.
    margin = case.enumeration.has_steps and question.side < 0
    error = 1e-5 * size + 2e-7 * (1 + loss) + margin * 2e-4 * (size + size**0.5)
    best, score = references.optimum(case, question), question.score(loss, value)
    assert score <= best + error
    ranged = not question.loss_weight  # then the bound is on V, in the user's sign
    assert (question.side * case.sense if ranged else 1) * result.bound <= best + error
    if references.is_enumerable(case):
        assert score >= best - error
    return score


def check_fit(case, **options):
    result = case.problem.solve(**options)
    loss, _ = attained(case, result)
    assert loss <= references.best_fit(case)[1] * (1 + 1e-6)
    return result


def check_solve(case, bias, c1, **options):
    result = case.problem.solve(bias, c1, **options)
    score = unbeaten(case, Question(SIDES[bias], weight=c1), result)
    assert result.objective == pytest.approx(score, abs=1e-5 * (1 + abs(score)))
    return result


def check_range(case, slack, **options):
    ends = case.problem.cost_range(loss_slack=slack, **options)
    max_loss = attained(case, ends.nominal)[0] + slack
    for bias, side in SIDES.items():
        result = getattr(ends, bias)
        if np.isinf(result.policy_value):
            theta = case.theta(result)[None]
            assert (side, case.sense * result.policy_value) == (-1, INF)
            assert case.loss(theta, 1e-6)[0] <= max_loss * (1 + 1e-6)
            assert case.value(theta)[0] == INF
        else:
            unbeaten(case, Question(side, 0.0, 1.0, max_loss), result)
    return ends


def check_budget(case, bias, change, **options):
    """The target is `change` away from the best fit's cost, the way of the bias."""
    side = SIDES[bias]
    target = case.sense * case.problem.solve().policy_value - side * change
    question = Question(side, max_value=side * target)
    limit = {"at_most" if side == case.sense else "at_least": case.sense * target}
    try:
        result = case.problem.budget(**limit, **options)
    except oc.InfeasibleError as error:
        result = error
    if isinstance(result, oc.InfeasibleError):
        best = references.optimum(case, Question(side, 0.0, 1.0))
        nearest = side * case.sense * result.nearest
        assert question.max_value < nearest <= best + 1e-5 * (1 + abs(best))
        if references.is_enumerable(case):
            assert nearest == pytest.approx(best, rel=1e-5, abs=1e-5)
    else:
        unbeaten(case, question, result)
    return result


def check_file(case, folder, bias, c1=0.0, **question):
    """Another solver reads the file and finds the optimum that the library reports."""
    if "loss_slack" in question:
        result = getattr(case.problem.cost_range(**question), bias)
    elif question:
        result = case.problem.budget(**question)
    else:
        result = case.problem.solve(bias, c1)
    path = folder / "model.lp"
    if case.link in ("sigmoid", "softplus") or case.trainings[0].loss in BEYOND_LP:
        with pytest.raises(oc.UnsupportedModelError, match=r"\.nl"):
            case.problem.write(path, bias, c1, **question)
        path = folder / "model.nl"
    case.problem.write(path, bias, c1, **question)
    optimum, values = (readers.gurobi if path.suffix == ".lp" else readers.scip)(path)
    assert optimum == pytest.approx(result.objective, rel=2e-5, abs=2e-4)
    assert {"coef(0)", "x(0)"} <= values.keys()
    return path


def check_robust(case, slack, **options):
    models = references.good_models(case, references.best_fit(case)[1] + slack)
    best = references.robust_value(case, models)
    if best == INF:
        with pytest.raises(oc.InfeasibleError, match="every good model"):
            case.problem.robust(loss_slack=slack, **options)
        return None
    result = case.problem.robust(loss_slack=slack, **options)
    assert result.status == "optimal"
    least_slack, worst = _under(case, result, models)
    value = case.sense * result.policy_value
    assert least_slack >= -1e-5
    assert value >= worst - 1e-5 * (1 + abs(worst))
    # The sample misses a corner of the good set by up to its spacing.
    assert value == pytest.approx(best, abs=2e-3 * (1 + abs(best)))
    return result
