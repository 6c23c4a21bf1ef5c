"""A transport plan with predicted demand and freight rates, through every call.

The references use no solver of ours: with two plants the best plan is a greedy fill, and the
six coefficients are searched by SciPy from many starts.
"""

from itertools import combinations

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pyscipopt
import pytest
from scipy import linalg, optimize

import pyomo_opcost as oc

SUPPLY = {"Leeds": 260, "St Malo": 520}
CITIES = pd.DataFrame(
    {"population": [1.1, 2.0, 1.5], "promotion": [0, 1, 0]}, ["Köln", "Paris", "Den Haag"]
)
LANES = pd.DataFrame(
    {"km": [640, 650, 420, 760, 400, 690], "ferry": [1, 1, 1, 0, 0, 0]},
    pd.MultiIndex.from_product([SUPPLY, CITIES.index]),
)
SLACK, C1 = 2.0, 1e-3
SIDES = {"optimistic": 1, "pessimistic": -1}


class History:
    """Simulated records. Weights of 1/noise² put the two losses on one scale."""

    def __init__(self, seed, new, effects, intercept, noise):
        random = np.random.default_rng(seed)
        size, flag = new.columns
        amounts = random.uniform(0.5 * new[size].min(), 1.2 * new[size].max(), 40)
        self.X = pd.DataFrame({size: amounts, flag: random.integers(0, 2, 40)})
        self.y = intercept + self.X @ effects + random.normal(0, noise, 40)
        self.regression = oc.Regression(self.X, self.y, sample_weight=np.full(40, noise**-2))
        design = self.X.assign(one=1).to_numpy() / noise
        self.coef, (self.least,), *_ = np.linalg.lstsq(design, self.y / noise)
        rows = new.assign(one=1).to_numpy()
        # The predictions are fitted + slopes·z, where the loss has risen by ‖z‖².
        self.fitted = rows @ self.coef
        self.slopes = rows @ np.linalg.inv(linalg.cholesky(design.T @ design))

    def at(self, z):
        return self.fitted + self.slopes @ z


SALES = History(0, CITIES, [90, 40], 30, noise=25.0)
BILLS = History(1, LANES, [0.05, 3], 12, noise=7.0)
LEAST = SALES.least + BILLS.least


def transport_model():
    m = pyo.ConcreteModel()
    m.plants, m.cities = pyo.Set(initialize=list(SUPPLY)), pyo.Set(initialize=CITIES.index)
    m.demand = pyo.Param(m.cities, mutable=True, within=pyo.NonNegativeReals)
    m.rate = pyo.Param(m.plants, m.cities, mutable=True)
    m.ship = pyo.Var(m.plants, m.cities, domain=pyo.NonNegativeReals)
    m.supply = pyo.Constraint(m.plants, rule=lambda m, p: sum(m.ship[p, :]) <= SUPPLY[p])
    m.meet = pyo.Constraint(m.cities, rule=lambda m, c: sum(m.ship[:, c]) >= m.demand[c])
    m.freight = pyo.Objective(expr=pyo.sum_product(m.rate, m.ship))
    return m


def declare(m):
    demand = oc.Prediction(m.demand, SALES.regression, CITIES)
    return oc.Problem(m, demand, oc.Prediction(m.rate, BILLS.regression, LANES[::-1]))


@pytest.fixture(scope="module")
def problem():
    return declare(transport_model())


def corners(demand):
    """Every vertex of the plans that meet the demand exactly, found among Leeds's shipments."""
    rows = np.vstack([np.eye(3), -np.eye(3), np.ones(3), -np.ones(3)])
    limits = np.array([*demand, 0, 0, 0, SUPPLY["Leeds"], SUPPLY["St Malo"] - demand.sum()])
    bases = [list(k) for k in combinations(range(8), 3) if round(np.linalg.det(rows[list(k)]))]
    points = np.array([np.linalg.solve(rows[k], limits[k]) for k in bases])
    points = points[(points @ rows.T <= limits + 1e-9).all(axis=1)]
    return np.hstack([points, demand - points])


def best_plan(demand, rate):
    """Leeds serves the cities where it saves most while it can, and St Malo sends the rest."""
    saving, first = rate[3:] - rate[:3], np.zeros(3)
    for city in np.argsort(-saving)[: np.sum(saving > 0)]:
        first[city] = min(demand[city], SUPPLY["Leeds"] - first.sum())
    plan = np.concatenate([first, demand - first])
    assert plan[3:].sum() <= SUPPLY["St Malo"], "the greedy fill is exact only if this holds"
    return plan


def freight(z):
    rate = BILLS.at(z[3:])
    return rate @ best_plan(SALES.at(z[:3]), rate)


def least_found(objective, limit=None):
    """The least of several local minima over z, subject to limit(z) ≥ 0."""
    constraints = [{"type": "ineq", "fun": limit}] if limit else []
    settings = {"constraints": constraints, "bounds": [(-2.5, 2.5)] * 6, "tol": 1e-12}
    starts = np.random.default_rng(0).uniform(-1, 1, (6, 6))
    runs = [optimize.minimize(objective, z, method="SLSQP", **settings) for z in starts]
    return min(run.fun for run in runs if not limit or limit(run.x) > -1e-8)


def trade_off(bias, c1):
    return LEAST + least_found(lambda z: z @ z + SIDES[bias] * c1 * freight(z))


def test_explain_names_both_places_and_the_method_that_runs(problem):
    for bias, method in (("optimistic", "joint"), ("pessimistic", "kkt")):
        text = str(problem.explain(bias))
        assert "the objective and right-hand sides" in text
        assert "non-convex" in text
        assert f"Method: {method}" in text


def test_sequential_is_least_squares_and_then_the_greedy_plan(problem):
    result = problem.solve()
    for fit, history in zip(result.fits, (SALES, BILLS), strict=True):
        assert [*fit.coef, fit.intercept] == pytest.approx(history.coef)
    assert result.predictions["rate"][LANES.index].to_numpy() == pytest.approx(BILLS.fitted)
    plan = best_plan(SALES.fitted, BILLS.fitted)
    assert result.policy["ship"][LANES.index].to_numpy() == pytest.approx(plan)
    assert result.policy["ship"].unstack().loc["Leeds"].sum() == pytest.approx(SUPPLY["Leeds"])
    with pytest.raises(oc.DataError, match="fits"):
        result.coef  # noqa: B018


@pytest.mark.parametrize("bias", SIDES)
def test_solve_and_its_file_reach_the_reference_optimum(problem, bias, tmp_path):
    result, expected = problem.solve(bias, C1), trade_off(bias, C1)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(expected, rel=1e-6)

    problem.write(tmp_path / "plan.lp", bias, C1)
    reader = pyscipopt.Model()
    reader.hideOutput()
    reader.readProblem(str(tmp_path / "plan.lp"))
    reader.setParam("limits/gap", 1e-5)
    reader.optimize()
    assert reader.getObjVal() == pytest.approx(expected, rel=1e-5)
    assert "ship(St_Malo_Den_Haag)" in {variable.name for variable in reader.getVars()}


def test_cost_range(problem):
    ends = problem.cost_range(loss_slack=SLACK)
    for bias, side in SIDES.items():
        reference = least_found(lambda z, s=side: s * freight(z) / 1e3, lambda z: SLACK - z @ z)
        assert getattr(ends, bias).status == "optimal"
        assert getattr(ends, bias).policy_value == pytest.approx(side * 1e3 * reference, rel=1e-6)


@pytest.mark.parametrize(("name", "share"), [("at_most", 0.95), ("at_least", 1.05)])
def test_budget(problem, name, share):
    target = share * freight(np.zeros(6))
    result = problem.budget(**{name: target})
    rise = least_found(lambda z: z @ z, lambda z: (freight(z) / target - 1) / (share - 1))
    assert result.status == "optimal"
    assert result.policy_value == pytest.approx(target, rel=1e-6)
    assert result.loss - LEAST == pytest.approx(rise, rel=1e-5)


def test_robust_meets_each_worst_demand_at_the_least_worst_freight(problem):
    demand = SALES.fitted + SLACK**0.5 * np.linalg.norm(SALES.slopes, axis=1)

    def worst_freight(from_leeds):
        plan = np.concatenate([from_leeds, demand - from_leeds])
        return BILLS.fitted @ plan + SLACK**0.5 * np.linalg.norm(plan @ BILLS.slopes)

    reference = optimize.minimize(
        worst_freight,
        demand / 3,
        bounds=[(0, most) for most in demand],
        constraints=optimize.LinearConstraint(np.ones(3), ub=SUPPLY["Leeds"]),
        tol=1e-12,
    )
    result = problem.robust(loss_slack=SLACK)
    assert result.policy_value == pytest.approx(reference.fun, rel=1e-6)
    delivered = result.policy["ship"].groupby(level=1).sum()[CITIES.index]
    assert delivered.to_numpy() == pytest.approx(demand)


def test_sweep_scores_each_regression(problem):
    tests = [(history.X[:20], history.y[:20]) for history in (SALES, BILLS)]
    sweep = problem.sweep("optimistic", [0, C1 / 2], test=tests)
    last, (X, y) = sweep.to_frame().iloc[-1], tests[1]
    assert last["objective"] == pytest.approx(trade_off("optimistic", C1 / 2), rel=1e-6)
    errors = y - X @ sweep[1].fits[1].coef - sweep[1].fits[1].intercept
    assert last["r2_test_1"] == pytest.approx(1 - np.mean(errors**2) / np.var(y))


def test_breakpoints_need_the_demand_fixed(problem):
    with pytest.raises(oc.UnsupportedModelError, match="Use sweep"):
        problem.breakpoints("optimistic", 0.03)

    m = transport_model()
    m.demand.store_values(dict(zip(CITIES.index, SALES.fitted, strict=True)))
    rates_only = oc.Problem(m, oc.Prediction(m.rate, BILLS.regression, LANES))
    table = rates_only.breakpoints("optimistic", 0.03)

    # For one plan the optimum is c1·(its fitted freight) − c1²·‖its slope‖²/4.
    plans = corners(SALES.fitted)
    c1 = np.linspace(0, 0.03, 100_001)
    falls = np.sum((plans @ BILLS.slopes) ** 2, axis=1) / 4
    best = np.argmin(plans @ BILLS.fitted - np.outer(c1, falls), axis=1)
    expected = c1[np.flatnonzero(np.diff(best))]
    assert len(expected)
    assert table["c1"].to_numpy() == pytest.approx(expected, abs=c1[1])


def test_load_leaves_a_model_that_pyomo_solves_to_the_same_freight():
    m = transport_model()
    result = declare(m).solve("optimistic", C1 / 2)
    assert m.ship["Leeds", "Köln"].value is None
    result.load()
    assert pyo.value(m.freight) == pytest.approx(result.policy_value)
    pyo.SolverFactory("appsi_highs").solve(m)
    assert pyo.value(m.freight) == pytest.approx(result.policy_value)


def test_a_result_shows_the_lanes_by_their_labels(problem):
    result = problem.solve()
    entry = f"(St Malo, Paris): {SALES.fitted[1]:.6g}"
    assert entry in str(result)
    assert entry in result._repr_html_()
    assert f"km: {BILLS.coef[0]:.6g}" in repr(result.fits)
