"""The example and the benchmark run."""

import pytest

from benchmarks import learning
from models import shortest_path


@pytest.mark.slow
def test_example():
    learner, regret, route = shortest_path.main()
    X, times = shortest_path.past_trips(900)
    m = shortest_path.road_grid()
    assert (learner.loss, learner.status_) == ("spo+", "optimal")
    assert list(m.take) == list(route.index)
    assert route.sum() == 8
    learner.set_params(loss="squared").fit(X[:400], times[:400])
    assert regret < learner.regret(X[400:], times[400:])


def test_quick_benchmark_without_the_energy_data(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(learning, "DATA", tmp_path)
    learning.main(quick=True)
    printed = capsys.readouterr().out
    assert "| spo+ | 1 |" in printed
    assert "energy knapsack is skipped" in printed
