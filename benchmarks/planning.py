"""Planning models as a textbook writes them, each with its regressions and its set of good models.

A style varies the structure. The methods were developed with seeds under 10, and without the last
two families.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyomo.environ as pyo

import pyomo_opcost as oc
from benchmarks import families
from models import lot_sizing, unit_commitment, warehouses

STYLES = {
    # The correlation of the features, the spare capacity, and how far apart the lanes' costs lie.
    "plain": (0.0, 1.0, 1.0),
    "correlated, loose": (0.7, 2.0, 1.0),
    "near ties, tight": (0.0, 0.4, 0.25),
}


@dataclass
class Planning:
    model: pyo.ConcreteModel
    forecasts: dict
    """By the name of a Param: its X, y and X_new. Each y has been scaled to unit noise."""
    hard: str = "pessimistic"
    rise: float | None = None
    """A share of the loss. Without it, the good models lie within two standard errors."""

    def problem(self) -> oc.Problem:
        predictions = []
        for name, (X, y, X_new) in self.forecasts.items():
            weights = np.full(len(y), 1 / self.fit(name)[1])  # so that each counts standard errors
            regression = oc.Regression(X, y, sample_weight=weights)
            predictions.append(oc.Prediction(self.model.component(name), regression, X_new))
        return oc.Problem(self.model, *predictions)

    @property
    def slack(self) -> float:
        rows = sum(len(y) - X.shape[1] - 1 for X, y, _ in self.forecasts.values())
        return 4.0 if self.rise is None else self.rise * rows

    def fit(self, name: str) -> tuple[np.ndarray, float, np.ndarray]:
        """The forecast, the noise's variance, and the forecast's change for each standard error."""
        X, y, X_new = (np.asarray(part, float) for part in self.forecasts[name])
        X, X_new = (np.column_stack([rows, np.ones(len(rows))]) for rows in (X, X_new))
        beta, (squares,), *_ = np.linalg.lstsq(X, y)
        variance = squares / (len(y) - len(beta))
        return X_new @ beta, variance, variance**0.5 * X_new @ np.linalg.inv(np.linalg.qr(X)[1])

    def load(self, name: str, values: np.ndarray) -> None:
        param = self.model.component(name)
        param.store_values(dict(zip(param.index_set(), values.tolist(), strict=True)))


def _features(rng, rows, count, correlation):
    own, shared = rng.normal(size=(rows, count)), rng.normal(size=(rows, 1))
    return (1 - correlation) ** 0.5 * own + correlation**0.5 * shared


def network(sites, towns, seed, style="plain", *, predicted="demand", rent=False, features=6):
    """Transport, or with `rent` warehouses. Demand is met exactly."""
    rng, (correlation, spare, apart) = np.random.default_rng(seed), STYLES[style]
    places = rng.uniform(0, 10, (sites, 1, 2)) - rng.uniform(0, 10, (towns, 2))
    distance = np.linalg.norm(places, axis=2).ravel()
    X, X_new = (_features(rng, rows, features, correlation) for rows in (200, towns))
    effects = rng.normal(0, 18 / features**0.5, features)
    forecasts = {"demand": (X, 100 + X @ effects + rng.normal(0, 25, 200), X_new)}
    usual = np.maximum(100 + X_new @ effects, 10)
    X, X_new = (_features(rng, rows, features, correlation) for rows in (200, sites * towns))
    X[:, 0], X_new[:, 0] = rng.uniform(0, 12, 200), 5 + apart * (distance - 5)
    effects = np.append(1, rng.normal(0, apart / features**0.5, features - 1))
    forecasts["rate"] = X, 6 + X @ effects + rng.normal(0, 1.5, 200), X_new
    room = rng.uniform(0.7, 1.3, sites)
    room *= usual.sum() * (1 + spare * (1.5 if rent else 0.3)) / room.sum()

    m = pyo.ConcreteModel()
    m.S, m.T = pyo.RangeSet(0, sites - 1), pyo.RangeSet(0, towns - 1)
    rates = (6 + X_new @ effects).reshape(sites, towns)
    m.demand = pyo.Param(m.T, initialize=lambda m, t: usual[t], mutable="demand" in predicted)
    m.rate = pyo.Param(
        m.S, m.T, initialize=lambda m, s, t: rates[s, t], mutable="rate" in predicted
    )
    m.ship = pyo.Var(m.S, m.T, domain=pyo.NonNegativeReals)
    cost = pyo.sum_product(m.rate, m.ship)
    if rent:
        m.open = pyo.Var(m.S, domain=pyo.Binary)
        cost += sum(int(rng.integers(700, 1500)) * m.open[s] for s in m.S)
    m.served = pyo.Constraint(m.T, rule=lambda m, t: sum(m.ship[:, t]) == m.demand[t])
    m.room = pyo.Constraint(
        m.S, rule=lambda m, s: sum(m.ship[s, :]) <= room[s] * (m.open[s] if rent else 1)
    )
    m.cost = pyo.Objective(expr=cost)
    hard = "pessimistic" if "demand" in predicted else "optimistic"
    return Planning(m, {name: forecasts[name] for name in predicted.split()}, hard)


def knapsack(seed, style, items=200):
    """Three resources, of which a more valuable item tends to take more."""
    rng, m, (_, spare, _) = np.random.default_rng(seed), pyo.ConcreteModel(), STYLES[style]
    X, y, X_new, usual = _forecast(rng, items, style)
    weights = np.maximum(usual + rng.normal(0, 6, (3, items)), 1).round()
    m.value, m.take = (
        pyo.Param(range(items), mutable=True),
        pyo.Var(range(items), domain=pyo.Binary),
    )
    m.room = pyo.ConstraintList()
    for row in weights.tolist():
        m.room.add(sum(w * m.take[i] for i, w in enumerate(row)) <= round(0.3 * spare * sum(row)))
    m.gain = pyo.Objective(expr=pyo.sum_product(m.value, m.take), sense=pyo.maximize)
    return Planning(m, {"value": (X, y, X_new)}, "optimistic")


def stages(seed, style, layers=40, width=12):
    """A project in which each event waits for four of the stage before. Time can be bought."""
    rng, m, (_, spare, _) = np.random.default_rng(seed), pyo.ConcreteModel(), STYLES[style]
    arcs = [
        (k * width + int(i), (k + 1) * width + j)
        for k in range(layers)
        for j in range(width)
        for i in rng.choice(width, 4, replace=False)
    ]
    X, y, X_new, _ = _forecast(rng, len(arcs), style)
    m.A, m.time = (
        pyo.RangeSet(0, len(arcs) - 1),
        pyo.Var(range((layers + 1) * width), bounds=(0, None)),
    )
    m.value, m.rush, m.end = (
        pyo.Param(m.A, mutable=True),
        pyo.Var(m.A, bounds=(0, 2 * spare)),
        pyo.Var(),
    )
    m.after = pyo.Constraint(
        m.A, rule=lambda m, a: m.time[arcs[a][0]] + m.value[a] - m.rush[a] <= m.time[arcs[a][1]]
    )
    m.done = pyo.Constraint(range(width), rule=lambda m, j: m.time[layers * width + j] <= m.end)
    m.cost = pyo.Objective(expr=m.end + 0.3 * pyo.summation(m.rush))
    return Planning(m, {"value": (X, y, X_new)})


def _forecast(rng, count, style, features=9):
    """Only the training rows are correlated, so the new rows reach where little is known."""
    correlation, _, apart = STYLES[style]
    X, X_new = _features(rng, 200, features, correlation), rng.normal(size=(count, features))
    effects = rng.normal(0, apart, features)
    return X, 20 + X @ effects + rng.normal(0, 3, 200), X_new, 20 + X_new @ effects


def _example(script, **options):
    """A style scales the demand, which leaves the capacities looser or tighter."""

    def build(seed, style):
        m, X, y, X_new = script(seed, **options)
        return Planning(m, {"demand": (X, y * STYLES[style][1] ** -0.1, X_new)})

    return build


def _family(family, size):
    def build(seed, style):
        case = family(size, seed)
        return Planning(
            case.model, {"value": (case.X, case.y, case.X_new)}, case.nonconvex_bias, 0.05
        )

    return build


def _optimistic(build):
    return lambda seed, style: replace(build(seed, style), hard="optimistic")


def _network(*sizes, **options):
    return lambda seed, style: network(*sizes, seed, style, **options)


BOTH = "demand rate"
# Each has its builder, the target for its hard end's doubt, and its seconds if they are fixed.
FAMILIES = {
    "Lot sizing 4 × 12": (_example(lot_sizing.lot_sizing), 0.01, None),
    "Lot sizing, no lost sales": (_example(lot_sizing.lot_sizing, lost_sales=False), 0.01, None),
    "Warehouses 10 × 30, demand": (_example(warehouses.warehouses), 0.01, None),
    "Transport 20 × 60, demand": (_network(20, 60), 0.01, None),
    "Transport 10 × 30, both": (_network(10, 30, predicted=BOTH), 0.02, None),
    "Warehouses 8 × 24, both": (_network(8, 24, predicted=BOTH, rent=True), 0.02, None),
    "The same, optimistic": (_optimistic(_network(8, 24, predicted=BOTH, rent=True)), 0.02, None),
    "Transport 40 × 60, rates": (_network(40, 60, predicted="rate"), 0.05, None),
    "Warehouses 12 × 40, rates": (_network(12, 40, predicted="rate", rent=True), 0.05, None),
    "Transport 100 × 100, +5%": (_family(families.transport, 100), 0.05, 30),
    "Facilities 20 × 50, +5%": (_family(families.facilities, 20), 0.05, 30),
    "Project of 10,000, +5%": (_family(families.network, 10_000), 0.02, None),
    "Unit commitment 10 × 24": (_example(unit_commitment.unit_commitment), 0.25, 60),
    "Knapsack of 200, three resources": (knapsack, 0.05, None),
    "Project of 1,920 in stages": (stages, 0.05, None),
}
