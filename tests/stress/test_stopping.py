"""Time limits and Ctrl-C, on work that would otherwise take hours.

These only tell stopping from hanging. `python -m benchmarks stopping` measures the overrun.
"""

import time

import pytest

import pyomo_opcost as oc
from pyomo_opcost.methods import slopes
from pyomo_opcost.policy.solver import OutOfTimeError
from tests.stress import cases
from tests.stress.endless import ENDLESS, ctrl_c_after

pytestmark = pytest.mark.timeout(60, method="thread")


@pytest.mark.parametrize("name", ENDLESS)
def test_a_time_limit_ends_the_call_and_says_so(name, recwarn):
    work = ENDLESS[name]()
    try:
        work(time_limit=0.5, tee=True)
        said = [str(warning.message) for warning in recwarn]
    except oc.SolverError as error:
        said = [str(error)]
    assert any(word in " ".join(said) for word in ("time_limit", "Time ran out", "proo", "prove"))


@pytest.mark.filterwarnings("ignore::pyomo_opcost.OpCostWarning")
@pytest.mark.parametrize("name", ENDLESS)
def test_ctrl_c_raises_keyboard_interrupt(name):
    work = ENDLESS[name]()
    with pytest.raises(KeyboardInterrupt), ctrl_c_after(0.3):
        work(time_limit=1000)


@pytest.mark.parametrize("bias", [None, *cases.BIASES])
def test_at_the_limit_the_policy_is_feasible_and_the_bound_is_valid(bias):
    m = cases.market_split()
    with pytest.warns(oc.OpCostWarning, match="Time ran out"):
        result = cases.declare(m).solve(bias, 1.0 if bias else 0.0, time_limit=0.3)
    result.load()
    assert result.status == "time_limit"
    assert result.bound <= result.objective
    assert m.goal() == pytest.approx(result.policy_value)
    assert [row.body() for row in m.split.values()] == pytest.approx(
        [row.ub for row in m.split.values()]
    )


@pytest.mark.filterwarnings("ignore::pyomo_opcost.OpCostWarning")
@pytest.mark.parametrize("bias", cases.BIASES)
@pytest.mark.parametrize("cell", cases.CELLS)
def test_a_call_cut_short_brackets_the_optimum_and_spoils_nothing(cell, bias):
    problem, best = cases.problem(cell), cases.problem(cell).solve(bias, 3.0)
    for limit in (0, 0.002, 0.01, 0.03):
        result = problem.solve(bias, 3.0, time_limit=limit)
        assert result.bound <= best.objective + 1e-9
        assert result.objective >= best.bound - 1e-9
    assert problem.solve(bias, 3.0).objective == best.objective


@pytest.mark.parametrize(
    "ask",
    [
        lambda problem, bias, **limit: problem.solve(bias, 3.0, **limit),
        lambda problem, bias, **limit: problem.sweep(bias, [3.0], **limit)[0],
        lambda problem, bias, **limit: getattr(problem.cost_range(loss_slack=1, **limit), bias),
    ],
    ids=["solve", "sweep", "cost_range"],
)
@pytest.mark.parametrize(("cell", "bias"), [("supply", "pessimistic"), ("blend", "optimistic")])
def test_a_limit_that_ends_while_the_method_is_chosen_still_gives_an_answer(
    cell, bias, ask, monkeypatch
):
    def too_slow(policy, directions, settings):
        time.sleep(settings.seconds_left)
        raise OutOfTimeError

    problem = cases.problem(cell)
    monkeypatch.setattr(slopes, "exposure_range", too_slow)
    with pytest.warns(oc.OpCostWarning, match="Time ran out|No proved answer"):
        result = ask(problem, bias, time_limit=0.2)
    assert (result.status, result.gap) == ("time_limit", float("inf"))
    assert result.loss > result.least_loss


def test_a_robust_call_cut_short_gives_the_fitted_policy_and_its_worst_case():
    problem = cases.declare(cases.market_split())
    with pytest.warns(oc.OpCostWarning, match="Time ran out"):
        result = problem.robust(relative_slack=0.1, time_limit=0.3)
    assert result.status == "time_limit"
    assert result.loss == pytest.approx(1.1 * result.least_loss)


def test_a_long_log_is_printed_without_blocking(capfd):
    with pytest.warns(oc.OpCostWarning, match="Time ran out"):
        ENDLESS["KKT on SCIP"]()(
            time_limit=2, tee=True, solver="scip", solver_options={"display/lpinfo": True}
        )
    assert len(capfd.readouterr().out) > 2**16  # more than a pipe holds


def test_a_fit_that_uses_up_the_limit_leaves_time_for_a_policy():
    with pytest.warns(oc.OpCostWarning, match="Time ran out"):
        result = ENDLESS["the 0-1 loss"]()(time_limit=0.5)
    assert result.status == "time_limit"
    assert result.bound <= result.objective
