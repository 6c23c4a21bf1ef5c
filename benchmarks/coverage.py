"""How often each kind of interval holds the true optimum, and how wide it is.

Each replication draws new outcomes on fixed features. The true value, and the bootstrap's, come
from a closed form that shares no code with the library. A width is a mean, divided by the mean
width of Student's interval for someone who knows the best plan.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyomo.environ as pyo
import statsmodels.api as sm
from scipy import signal, stats

import pyomo_opcost as oc
from benchmarks.measure import print_table

SEED, RESAMPLES = 2718, 400
SETUP, UNIT, HOLDING, SET_UP = 120, 5, 1, (0, 2)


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
    value: Callable[[np.ndarray], np.ndarray]
    level: float = 0.95
    plan: dict = field(default_factory=dict)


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


def _lot(demand, start, end):
    return SETUP + demand[..., start:end] @ (UNIT + HOLDING * np.arange(end - start))


def wagner_whitin(demand):
    best = [0.0]
    for end in range(1, demand.shape[-1] + 1):
        best.append(
            np.min([best[start] + _lot(demand, start, end) for start in range(end)], axis=0)
        )
    return best[-1]


def _options(means, errors="normal", size=1.0, rows=20):
    """A level for each option, and one further feature. A mean's standard error is size/√rows."""
    count = len(means)
    feature = np.random.default_rng(0).normal(size=count * rows)
    X = np.column_stack([np.tile(np.eye(count), (rows, 1)), feature])
    beta = np.append(np.log(means) if errors == "counts" else means, 0.1)
    return Forecast(X, beta, np.eye(count, count + 1), errors, size)


def _choice(*forecasts, level=0.95):
    return Scenario(list(forecasts), cheapest, lambda costs: costs.min(axis=-1), level)


def scenarios():
    rng, week = np.random.default_rng(0), np.arange(-104, 4)
    X = np.column_stack([week**0, rng.random(108) < 0.3, np.sin(week * 2 * np.pi / 13), week / 52])
    sales = [Forecast(X[:-4], np.array([90.0, 35, 12, 5]), X[-4:], size=20)]
    few = _options([10.0, 13, 13])
    return {
        "one clear best of 11": _choice(_options([10.0] + [13] * 10)),
        **{f"one clear best of 3, at {q:.0%}": _choice(few, level=q) for q in (0.8, 0.99)},
        "3 tied": _choice(_options([10.0] * 3)),
        "11 tied": _choice(_options([10.0] * 11)),
        "near ties": _choice(_options(10 + 0.1 * np.arange(11))),
        "lot sizing": Scenario(sales, lots, wagner_whitin),
        "lot sizing, setups fixed": Scenario(
            sales,
            lots,
            lambda demand: sum(_lot(demand, start, start + 2) for start in SET_UP),
            plan={"setup": {t: int(t in SET_UP) for t in range(4)}},
        ),
        "two regressions": _choice(_options([10.0, 10.2], rows=15), _options([10.0, 12], size=3)),
        "unequal variances, HC3": _choice(_options([10, 10.3, 12], "unequal", rows=60)),
        "correlated errors, HAC": _choice(_options([10, 10.3, 12], "correlated", rows=120)),
        "Poisson counts": _choice(_options([6, 6.5, 12], "counts", rows=40)),
    }


def _known_plan(scenario, fits, truth):
    """The width of Student's interval for the cost of the truly best plan."""
    nudged = truth + 1e-7 * np.arange(len(truth))  # picks one of the plans that tie
    slopes = (scenario.value(nudged + 1e-8 * np.eye(len(truth))) - scenario.value(nudged)) / 1e-8
    variance, start = 0.0, 0
    for forecast, fit in zip(scenario.forecasts, fits, strict=True):
        place = slice(start, start := start + len(forecast.X_new))
        g = slopes[place] * (truth[place] if forecast.errors == "counts" else 1) @ forecast.X_new
        variance += g @ fit.cov_params() @ g
    return 2 * stats.t.ppf((1 + scenario.level) / 2, fits[0].df_resid) * variance**0.5


def study(name, scenario, replications):
    forecasts, level, rng = scenario.forecasts, scenario.level, np.random.default_rng(SEED)
    m = scenario.model([len(f.X_new) for f in forecasts])
    truth = np.concatenate([f.mean(f.X_new, f.beta) for f in forecasts])
    limits, known, started = [], [], time.process_time()
    for _ in range(replications):
        pairs = [(f, f.fit(rng)) for f in forecasts]
        predictions = (oc.Prediction(f"p{k}", fit, f.X_new) for k, (f, fit) in enumerate(pairs))
        problem = oc.Problem(m, *predictions)
        problem = problem.with_plan(scenario.plan) if scenario.plan else problem
        ours, scheffe = problem.interval(level), problem.cost_range(confidence=level, doubt=0.02)
        values = scenario.value(np.hstack([f.bootstrap(fit, rng) for f, fit in pairs]))
        percentile = np.quantile(values, [(1 - level) / 2, (1 + level) / 2])
        limits.append([[ours.low, ours.high], [scheffe.low, scheffe.high], percentile])
        known.append(_known_plan(scenario, [fit for _, fit in pairs], truth))
    (low, high), value = np.array(limits).T, scenario.value(truth)
    covers = ((low <= value) & (value <= high)).mean(axis=1)
    widths = (high - low).mean(axis=1) / np.mean(known)
    row = {"scenario": name}
    for method, share, width in zip(
        ("interval", "Scheffé", "bootstrap"), covers, widths, strict=True
    ):
        row |= {f"{method} covers": f"{share:.1%}", f"{method} width": f"{width:.2f}"}
    return row | {"CPU s": round(time.process_time() - started)}


def main(quick: bool) -> None:
    rows = []
    for name, scenario in scenarios().items():
        rows.append(study(name, scenario, 1 if quick else 1_000))
        if not quick:
            print(*rows[-1].values(), file=sys.stderr, flush=True)
    print_table("Coverage", rows)
