"""A slice of `make campaign`."""

import pytest

from tests.campaign.judge import Trial


# Each of the later seeds once found a fault.
@pytest.mark.parametrize(
    "seed",
    [*range(60), 72, 204, 307, 384, 419, 453, 560, 814, 843, 1083, 3326, 1000722, 2000047, 3000445],
)
def test_no_answer_is_wrong(seed):
    trial = Trial(seed)
    verdict, details = trial.verdict()
    assert verdict in ("right", "unproved"), f"{trial}: {details}"


def test_the_judge_sees_an_answer_that_is_spoiled_by_a_hundredth():
    trials = [Trial(seed, spoil=(-1) ** seed * 0.01) for seed in range(20)]
    verdicts = [(trial.verdict()[0], trial.moved) for trial in trials]
    assert [verdict for verdict, moved in verdicts if moved > 0.05].count("wrong") >= 8
    assert all(verdict == "wrong" for verdict, moved in verdicts if moved > 0.05)
