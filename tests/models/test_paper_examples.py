import numpy as np
import pytest

from models import clinic, housing
from tests.paper import SHARED, known, needs_shared


def known_value(example, result):
    (row,) = [
        row
        for name, row in known("solve")
        if (name, row["bias"], row["c1"]) == (example, result.bias or "optimistic", result.c1)
        and not (row["ridge"] or row["radius"])
    ]
    return row["policy_value"]


def test_housing_buys_the_three_best_and_names_the_race_derived_column(capsys):
    sequential, optimistic, pessimistic = results = housing.main()
    assert "`black` is race-derived" in capsys.readouterr().out
    assert pessimistic.policy_value < sequential.policy_value < optimistic.policy_value
    for result in results:
        margins = result.predictions["price"] - list(housing.OUTLAY.values())
        assert result.status == "optimal"
        assert result.policy_value == pytest.approx(margins.nlargest(3).sum())


def test_clinic_says_that_it_simulates_and_finds_the_longest_path(capsys):
    sequential, optimistic, pessimistic = results = clinic.main()
    assert "simulated" in capsys.readouterr().out
    assert optimistic.policy_value < sequential.policy_value < pessimistic.policy_value
    for result in results:
        hours = result.predictions["hours"]
        longest = np.max([hours[path].sum() for path in ([6, 10], [6, 8, 11], [7, 9, 11])])
        assert result.status == "optimal"
        assert result.policy_value == pytest.approx(longest)


@needs_shared
def test_both_give_the_known_answers(capsys):
    runs = {"clinic": clinic.main(SHARED / "data" / "manpower.csv"), "housing": housing.main()}
    assert "simulated" not in capsys.readouterr().out
    for example, results in runs.items():
        for result in results:
            assert result.policy_value == pytest.approx(known_value(example, result), rel=1e-5)
