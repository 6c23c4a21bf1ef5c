"""Capacitated warehouse location: which sites should open, and which towns should each serve?

Every town's demand is met exactly. It comes from one regression on a simulated survey of 200 other
towns, with six features.
"""

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import pyomo_opcost as oc

FEATURES = ["population", "income", "shops", "rivals", "students", "commuters"]


def survey(rng, towns):
    """(X, y) for the surveyed towns, and X for those to serve."""
    X, X_new = (
        pd.DataFrame(rng.uniform(-1.7, 1.7, (count, len(FEATURES))), columns=FEATURES)
        for count in (200, towns)
    )
    return X, 100 + X @ [18, 9, 7, -8, 4, 3] + rng.normal(0, 25, len(X)), X_new


def warehouse_model(rng, sites, towns):
    site_at, town_at = rng.uniform(0, 10, (sites, 2)), rng.uniform(0, 10, (towns, 2))
    distance = np.linalg.norm(site_at[:, None] - town_at, axis=2).round(2)
    usual = 250 * towns / sites  # all the sites together can serve 2.5 times the usual demand

    m = pyo.ConcreteModel()
    m.S, m.T = pyo.RangeSet(0, sites - 1), pyo.RangeSet(0, towns - 1)
    m.demand = pyo.Param(m.T, mutable=True)
    m.rate = pyo.Param(m.S, m.T, initialize=lambda m, s, t: 1 + distance[s, t])
    m.capacity = pyo.Param(m.S, initialize=lambda m, s: round(usual * rng.uniform(0.7, 1.3)))
    m.rent = pyo.Param(m.S, initialize=lambda m, s: int(rng.integers(700, 1500)))

    m.open = pyo.Var(m.S, domain=pyo.Binary)
    m.ship = pyo.Var(m.S, m.T, domain=pyo.NonNegativeReals)

    @m.Constraint(m.T)
    def served(m, t):
        return sum(m.ship[s, t] for s in m.S) == m.demand[t]

    @m.Constraint(m.S)
    def room(m, s):
        return sum(m.ship[s, t] for t in m.T) <= m.capacity[s] * m.open[s]

    m.cost = pyo.Objective(expr=pyo.sum_product(m.rent, m.open) + pyo.sum_product(m.rate, m.ship))
    return m


def warehouses(seed=0, sites=10, towns=30):
    """The model, and its Prediction's X, y and X_new."""
    rng = np.random.default_rng(seed)
    return warehouse_model(rng, sites, towns), *survey(rng, towns)


def main():
    m, X, y, X_new = warehouses()
    problem = oc.Problem(m, oc.Prediction(m.demand, oc.Regression(X, y), X_new))
    ends = problem.cost_range(confidence=0.95, doubt=0.01)
    print(ends)
    for name in ("optimistic", "nominal", "pessimistic"):
        opened = getattr(ends, name).policy["open"]
        print(f"Sites open in the {name} case: {opened.index[opened == 1].tolist()}")
    return ends


if __name__ == "__main__":
    main()
