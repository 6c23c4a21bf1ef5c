"""Unit commitment: which of ten generating units should run in each hour of tomorrow?

Each unit has a minimum output, a start cost and a minimum time up. Load that is not met is shed at
a high price. It comes from one regression on four simulated weeks of hours.
"""

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import pyomo_opcost as oc


def features(days, rng):
    hour = np.tile(np.arange(24), days)
    angle, daily = 2 * np.pi * hour / 24, np.repeat(rng.normal(size=(days, 2)), 24, axis=0)
    waves = {f"{f.__name__} {k}": f(k * angle) for k in (1, 2) for f in (np.sin, np.cos)}
    cold = daily[:, 0] + 0.5 * np.cos(angle) + 0.3 * rng.normal(size=len(hour))
    return pd.DataFrame({**waves, "cold": cold, "cloud": daily[:, 1], "evening": 1.0 * (hour > 17)})


def commitment_model(rng, units, hours=24):
    most = np.sort(rng.uniform(0.4, 2.2, units))[::-1]
    most = (1900 * most / most.sum()).round()

    m = pyo.ConcreteModel()
    m.G, m.H = pyo.RangeSet(0, units - 1), pyo.RangeSet(0, hours - 1)
    m.demand = pyo.Param(m.H, mutable=True)
    m.most = pyo.Param(m.G, initialize=dict(enumerate(most.tolist())))
    m.fuel = pyo.Param(m.G, initialize=lambda m, g: round(16 + 30 * g / units + rng.uniform(0, 3)))
    m.idle = pyo.Param(m.G, initialize=lambda m, g: round(most[g] * rng.uniform(2, 4)))
    m.start_cost = pyo.Param(m.G, initialize=lambda m, g: round(most[g] * rng.uniform(3, 9)))
    m.least_up = pyo.Param(m.G, initialize=lambda m, g: 1 + round(5 * most[g] / most[0]))

    m.on = pyo.Var(m.G, m.H, domain=pyo.Binary)
    m.start = pyo.Var(m.G, m.H, domain=pyo.UnitInterval)
    m.output = pyo.Var(m.G, m.H, domain=pyo.NonNegativeReals)
    m.shed = pyo.Var(m.H, domain=pyo.NonNegativeReals)

    @m.Constraint(m.H)
    def balance(m, h):
        return sum(m.output[g, h] for g in m.G) + m.shed[h] == m.demand[h]

    @m.Constraint(m.G, m.H)
    def ceiling(m, g, h):
        return m.output[g, h] <= m.most[g] * m.on[g, h]

    @m.Constraint(m.G, m.H)
    def floor(m, g, h):
        return m.output[g, h] >= 0.3 * m.most[g] * m.on[g, h]

    @m.Constraint(m.G, m.H)
    def starts(m, g, h):
        return m.start[g, h] >= m.on[g, h] - (m.on[g, h - 1] if h else 0)

    @m.Constraint(m.G, m.H)
    def stays_up(m, g, h):
        return sum(m.start[g, k] for k in m.H if h - m.least_up[g] < k <= h) <= m.on[g, h]

    m.cost = pyo.Objective(
        expr=sum(
            m.fuel[g] * m.output[g, h] + m.idle[g] * m.on[g, h] + m.start_cost[g] * m.start[g, h]
            for g in m.G
            for h in m.H
        )
        + 1000 * sum(m.shed.values())
    )
    return m


def unit_commitment(seed=0, units=10):
    """The model, and its Prediction's X, y and X_new."""
    rng = np.random.default_rng(seed)
    X, X_new = features(28, rng), features(1, rng)
    y = 1100 + X @ [-120, -230, -60, 40, 50, 15, 60] + rng.normal(0, 80, len(X))
    return commitment_model(rng, units), X, y, X_new


def main():
    m, X, y, X_new = unit_commitment()
    problem = oc.Problem(m, oc.Prediction(m.demand, oc.Regression(X, y), X_new))
    ends = problem.cost_range(confidence=0.95, doubt=0.25, time_limit=60)
    print(ends)
    return ends


if __name__ == "__main__":
    main()
