from itertools import permutations

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from models import repairman

RISKS = {1: expit, 2: lambda f: np.logaddexp(0, f)}


def latencies(distance):
    """A row for each route."""
    rows = []
    for stops in permutations(range(1, len(distance))):
        order, row = [*stops, 0], np.zeros(len(distance))
        row[order] = np.cumsum(distance[[0, *stops], order])
        rows.append(row)
    return np.array(rows)


@pytest.mark.parametrize("seed", range(3))
def test_the_routing_model_finds_the_best_of_all_routes(seed):
    distance, risk = repairman.simulate(6, 1, seed)[0], np.random.default_rng(seed).random(6)
    m = repairman.routing_model(distance)
    m.risk.store_values(dict(enumerate(risk)))
    pyo.SolverFactory("highs").solve(m, solver_options={"mip_rel_gap": 0})
    assert pyo.value(m.cost) == pytest.approx((latencies(distance) @ risk).min())


@pytest.mark.slow
def test_the_script_agrees_with_a_fit_for_each_route(capsys):
    results = repairman.main(nodes=4, rows=1000)
    assert "Simulated" in capsys.readouterr().out
    assert [result.status for result in results] == ["optimal"] * 6
    distance, sites, X, failed = repairman.simulate(4, 1000)
    X, sites, signs = X.to_numpy(), sites.to_numpy(), np.where(failed, 1, -1)

    def objective(b, c1, cost, routes):
        loss = np.logaddexp(0, -signs * (X @ b[:-1] + b[-1])).sum() + b[:-1] @ b[:-1]
        return loss + c1 * np.min(routes @ RISKS[cost](sites @ b[:-1] + b[-1]))

    routes = latencies(distance)
    for cost, (_, optimistic, pessimistic) in zip(RISKS, (results[:3], results[3:]), strict=True):
        fits = [minimize(objective, np.zeros(5), (optimistic.c1, cost, row)) for row in routes]
        assert optimistic.objective == pytest.approx(min(fit.fun for fit in fits), abs=1e-4)
        local = minimize(objective, np.zeros(5), (-pessimistic.c1, cost, routes))
        assert pessimistic.objective == pytest.approx(local.fun, abs=1e-4)
