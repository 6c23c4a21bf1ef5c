"""A slice of the campaign for plans."""

import pytest

from tests.campaign.plans import PlanTrial


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 13)) for seed in range(7, 120)]
)
def test_no_answer_is_wrong(seed):
    trial = PlanTrial(seed)
    verdict, details = trial.verdict()
    assert verdict in ("right", "unproved"), f"{trial}: {details}"


@pytest.mark.parametrize("seed", [887, 2_000_195])
def test_a_shifted_tie_and_a_bilinear_duel_are_right(seed):
    assert PlanTrial(seed).verdict() == ("right", "")


@pytest.mark.slow
@pytest.mark.parametrize("call", ["safest", "regret"])
def test_the_judge_sees_an_answer_that_is_spoiled_by_a_hundredth(call):
    trials = [PlanTrial(seed, spoil=(-1) ** seed * 0.01) for seed in range(7, 67)]
    verdicts = [(trial.verdict()[0], trial.moved) for trial in trials if trial.call == call]
    moved = [verdict for verdict, move in verdicts if move > 0.05]
    assert moved.count("wrong") >= max(5, 0.8 * len(moved))
