"""Capacitated lot sizing: in which weeks should a plant set up for each item, and make how much?

Four items share one line over twelve weeks. Demand comes from one regression on two years of
simulated sales, with a level for each item, a promotion, a season and a trend.
"""

from functools import partial

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import pyomo_opcost as oc

ITEMS = ["bolts", "brackets", "hinges", "rivets"]
WEEKS = 12
FORMULA = "sales ~ C(item) + promotion + sine + cosine + trend"


def calendar(weeks, rng):
    """A row for each item and week. Week 0 is now."""
    rows = pd.MultiIndex.from_product([ITEMS, weeks], names=["item", "week"]).to_frame()
    angle = 2 * np.pi * rows["week"] / 52
    promotion = rng.random(len(rows)) < 0.2
    return rows[["item"]].assign(
        promotion=promotion * 1.0, sine=np.sin(angle), cosine=np.cos(angle), trend=rows["week"] / 52
    )


def features(table):
    """The same terms as the formula's, in numbers."""
    levels = pd.get_dummies(table["item"], drop_first=True, dtype=float)
    return levels.join(table[["promotion", "sine", "cosine", "trend"]])


def plant(seed=0):
    """Past sales, the weeks to plan, each item's costs, and a line for 1.6 usual weeks' sales."""
    rng = np.random.default_rng(seed)
    history, quarter = calendar(range(-103, 1), rng), calendar(range(1, WEEKS + 1), rng)
    effects = np.append(rng.uniform(-25, 40, 3), [35, 12, 8, 5])
    history["sales"] = 90 + features(history) @ effects + rng.normal(0, 20, len(history))
    costs = {
        "setup": {i: int(rng.integers(150, 400)) for i in ITEMS},
        "unit": {i: int(rng.integers(4, 9)) for i in ITEMS},
        "holding": {i: round(rng.uniform(0.6, 1.6), 1) for i in ITEMS},
    }
    return history, quarter, costs, round(1.6 * len(ITEMS) * history["sales"].mean())


def build(demand, costs, capacity, lost_sales=True):
    """The planner's model, with demand by item and week. With None it is left to be filled in."""
    m = pyo.ConcreteModel()
    m.I = pyo.Set(initialize=ITEMS)
    m.T = pyo.RangeSet(WEEKS)
    if demand is None:
        m.demand = pyo.Param(m.I, m.T, mutable=True)
    else:
        m.demand = pyo.Param(m.I, m.T, initialize=demand.to_dict())
    m.setup_cost = pyo.Param(m.I, initialize=costs["setup"])
    m.unit_cost = pyo.Param(m.I, initialize=costs["unit"])
    m.holding_cost = pyo.Param(m.I, initialize=costs["holding"])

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
    """The model with a mutable Param, and its Prediction's X, y and X_new."""
    history, quarter, costs, capacity = plant(seed)
    model = build(None, costs, capacity, lost_sales)
    return model, features(history), history["sales"].rename(None), features(quarter)


def main():
    import statsmodels.formula.api as smf  # only this demonstration needs it

    history, quarter, costs, capacity = plant()
    fit = smf.ols(FORMULA, history).fit(cov_type="HC3")
    problem = oc.Problem(
        partial(build, costs=costs, capacity=capacity),
        oc.Prediction("demand", fit, quarter),
        recourse=["make", "stock", "lost"],
    )
    plan = problem.solve()
    answers = {
        "How far off is the optimum?": problem.interval(0.95),
        "What may today's setups cost, over all believable forecasts?": (
            problem.with_plan(plan).cost_range(confidence=0.95, doubt=0.01)
        ),
        "What may they cost on the day?": problem.simulate(500, plan=plan, noise=True),
    }
    for question, answer in answers.items():
        print(question, answer, sep="\n", end="\n\n")
    return list(answers.values())


if __name__ == "__main__":
    main()
