"""`Result.c1` links a slack or a budget to `solve`, and with it the paper's Proposition 4.1."""

import numpy as np
import pytest

from tests import paper
from tests.analysis.cases import POLICIES, capped_supply, knapsack, make_case, schedule, suppliers


def worst_case(case, x, slack):
    """The worst value of one fixed policy over the good models, with no ball."""
    beta, slope = np.linalg.lstsq(case.X, case.y)[0], x @ case.X_new
    swing = np.sqrt(slack * slope @ np.linalg.solve(case.X.T @ case.X, slope))
    return slope @ beta + x @ case.shift + case.sense * swing


@pytest.mark.parametrize("ball", [False, True])
@pytest.mark.parametrize("seed", [1, 2])  # in the others V peaks before the slack is used up
def test_for_an_lp_the_robust_value_is_the_pessimistic_one_at_the_matching_c1(seed, ball):
    case = make_case(suppliers, seed, ball)
    robust = case.problem.robust(loss_slack=5)
    beta, x = case.optimum("pessimistic", robust.c1), robust.policy["x"].to_numpy()
    assert case.loss(beta) - robust.least_loss == pytest.approx(5, rel=1e-5)
    assert case.value(beta) == pytest.approx(robust.policy_value, rel=1e-5)
    # The robust policy is a best response to that model, though seldom a vertex.
    assert x @ (case.X_new @ beta + case.shift) == pytest.approx(case.value(beta), rel=1e-5)
    pessimistic = case.problem.solve("pessimistic", robust.c1)
    assert pessimistic.policy_value == pytest.approx(robust.policy_value, rel=1e-5)
    assert not [note for note in robust.notes if "Committing" in note]
    if not ball:
        assert worst_case(case, x, 5) == pytest.approx(robust.policy_value, rel=1e-5)


def test_for_a_knapsack_the_robust_value_is_worse_and_the_result_says_so():
    case = make_case(knapsack)
    robust = case.problem.robust(loss_slack=5)
    assert robust.policy_value == pytest.approx(max(worst_case(case, x, 5) for x in case.pieces))
    adaptive = case.value(case.optimum("pessimistic", robust.c1))
    assert robust.policy_value < adaptive - 0.05
    assert f"costs {adaptive - robust.policy_value:.4g} more" in str(robust)


def test_the_papers_own_knapsack_shows_the_gap():
    problem = paper.housing()
    robust = problem.robust(relative_slack=0.05)
    pessimistic = problem.solve("pessimistic", robust.c1)
    assert pessimistic.loss == pytest.approx(1.05 * pessimistic.least_loss)
    assert (robust.policy_value, pessimistic.policy_value) == pytest.approx((21.20145, 21.67529))


@pytest.mark.parametrize("ball", [False, True])
@pytest.mark.parametrize("policy", POLICIES)
def test_a_convex_end_and_a_budget_are_reached_at_their_c1(policy, ball):
    case, bias = make_case(policy, 1, ball), "optimistic" if policy is schedule else "pessimistic"
    end = getattr(case.problem.cost_range(loss_slack=5), bias)
    assert case.optimum(bias, end.c1) == pytest.approx(end.coef.to_numpy(), abs=1e-4)
    target = {"at_most" if case.sign(bias) > 0 else "at_least": end.policy_value}
    assert case.problem.budget(**target).c1 == pytest.approx(end.c1, rel=1e-4)


def test_c1_is_zero_for_a_budget_already_met_and_none_for_slack_that_buys_nothing():
    problem = capped_supply(100)
    assert problem.budget(at_most=31).c1 == 0
    assert problem.budget(at_most=27).c1 == pytest.approx(8 / 3)
    assert problem.cost_range(loss_slack=1000).optimistic.c1 is None
