"""How often each kind of interval holds the true optimum, and how wide it is.

Each replication draws new outcomes on fixed features. The true value, Scheffé's interval and
the bootstrap's come from a list of all the plans, not from the library's search. A width is a mean,
divided by the mean width of Student's interval for someone who knows the best plan.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pyomo.environ as pyo
import statsmodels.api as sm
from scipy import optimize, signal, stats
from scipy.linalg import block_diag

import pyomo_opcost as oc
from benchmarks.measure import print_table
from pyomo_opcost.regression.sampling import Distance

SEED, RESAMPLES = 2718, 400
SETUP, UNIT, HOLDING = 120, 5, 1


@dataclass
class Forecast:
    X: np.ndarray
    beta: np.ndarray
    X_new: np.ndarray
    errors: str = "normal"
    size: float = 1.0

    def mean(self, X, beta):
        return np.exp(beta @ X.T) if self.errors == "counts" else beta @ X.T

    def fit(self, rng):
        mean, noise = self.mean(self.X, self.beta), self.size * rng.normal(size=len(self.X))
        if self.errors == "counts":
            return sm.GLM(rng.poisson(mean), self.X, sm.families.Poisson()).fit()
        if self.errors == "unequal":
            return sm.OLS(mean + noise * np.exp(self.X[:, -1] / 2), self.X).fit(cov_type="HC3")
        if self.errors == "correlated":
            y = mean + signal.lfilter([1], [1, -0.6], noise)
            return sm.OLS(y, self.X).fit(cov_type="HAC", cov_kwds={"maxlags": 12})
        return sm.OLS(mean + noise, self.X).fit()

    def bootstrap(self, fit, rng):
        """Predictions from refits to resampled rows, or to blocks of 12 if they are correlated."""
        X, y, block = self.X, fit.model.endog, 12 if self.errors == "correlated" else 1
        starts = rng.integers(len(y), size=(RESAMPLES, len(y) // block, 1))
        picks = ((starts + np.arange(block)) % len(y)).reshape(RESAMPLES, -1)
        counts = np.array([np.bincount(row, minlength=len(y)) for row in picks])
        beta, products = np.tile(fit.params, (RESAMPLES, 1)), np.einsum("ni,nj->nij", X, X)
        for _ in range(5 if self.errors == "counts" else 1):  # Newton's method
            mean = self.mean(X, beta)
            hessian = np.tensordot(counts * (mean if self.errors == "counts" else 1), products, 1)
            beta += np.linalg.solve(hessian, (counts * (y - mean) @ X)[..., None])[..., 0]
        return self.mean(self.X_new, beta)


@dataclass
class Scenario:
    forecasts: list[Forecast]
    model: Callable[[list[int]], pyo.ConcreteModel]
    """Its Params `p0`, `p1`, … have these sizes."""
    fixed: np.ndarray
    slopes: np.ndarray
    """Plan i costs fixed[i] + slopes[i]·predictions."""
    level: float = 0.95
    plan: dict = field(default_factory=dict)

    @property
    def truth(self):
        return np.concatenate([f.mean(f.X_new, f.beta) for f in self.forecasts])

    def costs(self, predictions):
        return self.fixed + predictions @ self.slopes.T


def _with_params(sizes):
    m = pyo.ConcreteModel()
    for k, size in enumerate(sizes):
        m.add_component(f"p{k}", pyo.Param(range(size), mutable=True))
    return m, [m.component(f"p{k}")[i] for k, size in enumerate(sizes) for i in range(size)]


def cheapest(sizes):
    m, costs = _with_params(sizes)
    m.take = pyo.Var(range(len(costs)), domain=pyo.Binary)
    m.one = pyo.Constraint(expr=sum(m.take.values()) == 1)
    m.cost = pyo.Objective(expr=sum(c * m.take[i] for i, c in enumerate(costs)))
    return m


def lots(sizes):
    m, demand = _with_params(sizes)
    weeks = range(len(demand))
    m.setup = pyo.Var(weeks, domain=pyo.Binary)
    m.make, m.stock = pyo.Var(weeks, bounds=(0, None)), pyo.Var(weeks, bounds=(0, None))
    m.balance = pyo.Constraint(
        weeks, rule=lambda m, t: (m.stock[t - 1] if t else 0) + m.make[t] == demand[t] + m.stock[t]
    )
    m.if_set_up = pyo.Constraint(weeks, rule=lambda m, t: m.make[t] <= 1000 * m.setup[t])
    m.cost = pyo.Objective(
        expr=sum(SETUP * m.setup[t] + UNIT * m.make[t] + HOLDING * m.stock[t] for t in weeks)
    )
    return m


def _lot_sizing(sales, patterns, **options):
    """With no tight capacity, each week's demand is made at the last setup."""
    weeks = np.arange(len(sales.X_new))
    held = [weeks - np.maximum.accumulate(weeks * np.array(setups)) for setups in patterns]
    fixed, slopes = SETUP * np.sum(patterns, axis=1), UNIT + HOLDING * np.array(held)
    return Scenario([sales], lots, fixed, slopes, **options)


def _options(means, errors="normal", size=1.0, rows=20):
    """A level for each option, and one further feature. A mean's standard error is size/√rows."""
    count = len(means)
    feature = np.random.default_rng(0).normal(size=count * rows)
    X = np.column_stack([np.tile(np.eye(count), (rows, 1)), feature])
    beta = np.append(np.log(means) if errors == "counts" else means, 0.1)
    return Forecast(X, beta, np.eye(count, count + 1), errors, size)


def _choice(*forecasts, level=0.95):
    count = sum(len(forecast.X_new) for forecast in forecasts)
    return Scenario(list(forecasts), cheapest, np.zeros(count), np.eye(count), level)


def scenarios():
    rng, week = np.random.default_rng(0), np.arange(-104, 4)
    X = np.column_stack([week**0, rng.random(108) < 0.3, np.sin(week * 2 * np.pi / 13), week / 52])
    sales = Forecast(X[:-4], np.array([90.0, 35, 12, 5]), X[-4:], size=20)
    few = _options([10.0, 13, 13])
    return {
        "one clear best of 11": _choice(_options([10.0] + [13] * 10)),
        **{f"one clear best of 3, at {q:.0%}": _choice(few, level=q) for q in (0.8, 0.99)},
        "3 tied": _choice(_options([10.0] * 3)),
        "11 tied": _choice(_options([10.0] * 11)),
        "5 near ties": _choice(_options(10 + 0.1 * np.arange(5))),
        "lot sizing": _lot_sizing(sales, [(1, *rest) for rest in product((0, 1), repeat=3)]),
        "lot sizing, setups fixed": _lot_sizing(
            sales, [(1, 0, 1, 0)], plan={"setup": dict(enumerate((1, 0, 1, 0)))}
        ),
        "two regressions": _choice(_options([10.0, 10.2], rows=15), _options([10.0, 12], size=3)),
        "unequal variances, HC3": _choice(_options([10, 10.3, 12], "unequal", rows=60)),
        "correlated errors, HAC": _choice(_options([10, 10.3, 12], "correlated", rows=120)),
        "Poisson counts": _choice(_options([6, 6.5, 12], "counts", rows=40)),
    }


def _scheffe(scenario, scores, root, radius):
    """The least cost over a ball: at best one plan's lower limit, and at worst a blend's upper."""
    costs, moves = scenario.costs(scores), radius * scenario.slopes @ root
    worst = optimize.minimize(
        lambda blend: blend @ (costs - costs.min()) + np.linalg.norm(blend @ moves),
        np.full(len(costs), 1 / len(costs)),
        bounds=[(0, 1)] * len(costs),
        constraints={"type": "eq", "fun": lambda blend: blend.sum() - 1},
    )
    return np.array([np.min(costs - np.linalg.norm(moves, axis=1)), costs.min() + worst.fun])


def _replicate(scenario, m, radius, rng):
    """The limits of ours, Scheffé's, the bootstrap's, and Student's for the truly best plan."""
    pairs, level = [(f, f.fit(rng)) for f in scenario.forecasts], scenario.level
    predictions = (oc.Prediction(f"p{k}", fit, f.X_new) for k, (f, fit) in enumerate(pairs))
    problem = oc.Problem(m, *predictions)
    ours = (problem.with_plan(scenario.plan) if scenario.plan else problem).interval(level)

    scores = np.concatenate([f.X_new @ fit.params for f, fit in pairs])
    root = block_diag(*(f.X_new @ np.linalg.cholesky(fit.cov_params()) for f, fit in pairs))
    # Counts are only chosen among, and the least of them is the one with the least logarithm.
    link = np.exp if pairs[0][0].errors == "counts" else np.asarray
    scheffe = link(_scheffe(scenario, scores, root, radius))

    resampled = np.hstack([f.bootstrap(fit, rng) for f, fit in pairs])
    shares = np.array([1 - level, 1 + level]) / 2
    percentile = np.quantile(scenario.costs(resampled).min(axis=1), shares)

    best = scenario.costs(scenario.truth).argmin()
    error = np.linalg.norm(scenario.slopes[best] @ root)
    student = scenario.costs(scores)[best] + error * stats.t.ppf(shares, pairs[0][1].df_resid)
    return [[ours.low, ours.high], scheffe, percentile, link(student)]


def study(name, scenario, replications):
    forecasts, rng, started = scenario.forecasts, np.random.default_rng(SEED), time.process_time()
    m = scenario.model([len(f.X_new) for f in forecasts])
    terms = [
        (len(f.beta), np.inf if f.errors == "counts" else len(f.X) - len(f.beta)) for f in forecasts
    ]
    radius = Distance(tuple(terms)).passed_with(1 - scenario.level) ** 0.5
    low, high = np.array([_replicate(scenario, m, radius, rng) for _ in range(replications)]).T
    value, widths = scenario.costs(scenario.truth).min(), (high - low).mean(axis=1)
    covers, row = ((low <= value) & (value <= high)).mean(axis=1), {"scenario": name}
    for k, method in enumerate(("interval", "Scheffé", "bootstrap")):
        row[f"{method} covers"] = f"{covers[k]:.1%}"
        row[f"{method} width"] = f"{widths[k] / widths[-1]:.2f}"
    return row | {"CPU s": round(time.process_time() - started)}


def main(quick: bool) -> None:
    rows = []
    for name, scenario in scenarios().items():
        rows.append(study(name, scenario, 1 if quick else 1_000))
        if not quick:
            print(*rows[-1].values(), file=sys.stderr, flush=True)
    print_table("Coverage", rows)
