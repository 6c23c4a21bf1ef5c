"""A sales history with a category, and models whose value has a closed form."""

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

import pyomo_opcost as oc
from tests.stress.cases import CELLS

WEIGHTS = np.array([3.0, 1.0, 2.0, 4.0])
SOME_CELLS = [c if c == "knapsack" else pytest.param(c, marks=pytest.mark.slow) for c in CELLS]


def tables(rows=90, seed=0):
    """The history, and four new rows inside it."""
    rng = np.random.default_rng(seed)
    history = pd.DataFrame(
        {
            "shop": rng.choice(["east", "north", "west"], rows),
            "price": rng.uniform(1, 3, rows),
            "hours": rng.uniform(4, 9, rows),
            "week": np.arange(rows) // 6,
        }
    )
    mean = 30 + 6 * (history["shop"] == "west") - 5 * history["price"]
    history["sales"] = mean + rng.normal(0, history["price"])
    history["visits"] = rng.poisson(history["hours"] * mean / 10 * rng.gamma(8, 1 / 8, rows))
    history["sold_out"] = (history["sales"] + rng.normal(0, 4, rows) > 22) * 1
    new = {"shop": ["west", "east", "north", "west"], "price": [1.5, 2.0, 2.4, 2.2]}
    return history, pd.DataFrame({**new, "hours": [5.0, 6, 7, 8]}, list("abcd"))


def purchase(demand):
    """Its value is WEIGHTS·demand."""
    m = pyo.ConcreteModel()
    m.buy = pyo.Var(list(demand.index))
    m.cover = pyo.Constraint(list(demand.index), rule=lambda m, i: m.buy[i] >= demand[i])
    m.cost = pyo.Objective(expr=sum(w * x for w, x in zip(WEIGHTS, m.buy.values(), strict=False)))
    return m


def declare(source, X_new=None, **options):
    return oc.Problem(purchase, oc.Prediction("demand", source, X_new, **options))


def nominal(source, X_new=None, **options):
    return declare(source, X_new, **options).solve().predictions["demand"].to_numpy()


def ends(found):
    return [found.optimistic.policy_value, found.pessimistic.policy_value]
