"""Capacitated lot sizing: in which weeks should a plant set up for each item, and make how much?

Four items share one line over twelve weeks. Demand comes from one regression on two years of
simulated sales, with a level for each item, a promotion, a season and a trend.
"""

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import pyomo_opcost as oc

ITEMS = ["bolts", "brackets", "hinges", "rivets"]
WEEKS = 12


def features(weeks, rng):
    """A row for each item and week. Week 0 is now."""
    index = pd.MultiIndex.from_product([ITEMS, weeks], names=["item", "week"])
    rows = index.to_frame()
    X = pd.get_dummies(rows["item"], drop_first=True, dtype=float)
    angle = 2 * np.pi * rows["week"] / 52
    promotion = rng.random(len(rows)) < 0.2
    return X.assign(
        promotion=promotion * 1.0, sine=np.sin(angle), cosine=np.cos(angle), trend=rows["week"] / 52
    )


def sales_history(rng):
    """(X, y) for the past, and X for the weeks to plan."""
    X, X_new = features(range(-103, 1), rng), features(range(1, WEEKS + 1), rng)
    effects = np.append(rng.uniform(-25, 40, 3), [35, 12, 8, 5])
    return X, 90 + X @ effects + rng.normal(0, 20, len(X)), X_new


def lot_sizing_model(rng, capacity, lost_sales=True):
    m = pyo.ConcreteModel()
    m.I = pyo.Set(initialize=ITEMS)
    m.T = pyo.RangeSet(WEEKS)
    m.demand = pyo.Param(m.I, m.T, mutable=True)
    m.setup_cost = pyo.Param(m.I, initialize=lambda m, i: int(rng.integers(150, 400)))
    m.unit_cost = pyo.Param(m.I, initialize=lambda m, i: int(rng.integers(4, 9)))
    m.holding_cost = pyo.Param(m.I, initialize=lambda m, i: round(rng.uniform(0.6, 1.6), 1))

    m.setup = pyo.Var(m.I, m.T, domain=pyo.Binary)
    m.make = pyo.Var(m.I, m.T, domain=pyo.NonNegativeReals)
    m.stock = pyo.Var(m.I, m.T, domain=pyo.NonNegativeReals)
    if lost_sales:
        m.lost = pyo.Var(m.I, m.T, domain=pyo.NonNegativeReals)

    @m.Constraint(m.I, m.T)
    def balance(m, i, t):
        opening = m.stock[i, t - 1] if t > 1 else 0
        lost = m.lost[i, t] if lost_sales else 0
        return opening + m.make[i, t] + lost == m.demand[i, t] + m.stock[i, t]

    @m.Constraint(m.I, m.T)
    def only_if_set_up(m, i, t):
        return m.make[i, t] <= capacity * m.setup[i, t]

    @m.Constraint(m.T)
    def line(m, t):
        return sum(m.make[i, t] for i in m.I) <= capacity

    m.cost = pyo.Objective(
        expr=sum(
            m.setup_cost[i] * m.setup[i, t]
            + m.unit_cost[i] * m.make[i, t]
            + m.holding_cost[i] * m.stock[i, t]
            + (25 * m.lost[i, t] if lost_sales else 0)
            for i in m.I
            for t in m.T
        )
    )
    return m


def lot_sizing(seed=0, lost_sales=True):
    """The model, and its Prediction's X, y and X_new. The line can make 1.6 usual weeks' sales."""
    rng = np.random.default_rng(seed)
    X, y, X_new = sales_history(rng)
    return lot_sizing_model(rng, round(1.6 * len(ITEMS) * y.mean()), lost_sales), X, y, X_new


def main():
    ranges = []
    for lost_sales in (True, False):
        m, X, y, X_new = lot_sizing(lost_sales=lost_sales)
        problem = oc.Problem(m, oc.Prediction(m.demand, oc.Regression(X, y), X_new))
        ranges.append(problem.cost_range(confidence=0.95, doubt=0.01))
        print(f"The quarter's cost, {'with' if lost_sales else 'without'} lost sales.")
        print(ranges[-1], end="\n\n")
    return ranges


if __name__ == "__main__":
    main()
