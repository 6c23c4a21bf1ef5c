"""Seeded policy problems, each fed by a regression on 200 simulated rows.

The features are standard normal, and y = 20 + x·β + noise with β standard normal and noise of
standard deviation 3, so r² is a little over a half.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyomo.environ as pyo

import pyomo_opcost as oc


@dataclass
class Case:
    name: str
    model: pyo.ConcreteModel
    """Its Param `value` holds the predictions, and its Objective is `goal`."""
    X: np.ndarray
    y: np.ndarray
    X_new: np.ndarray
    convex_bias: str
    data: dict

    @property
    def nonconvex_bias(self) -> str:
        return "optimistic" if self.convex_bias == "pessimistic" else "pessimistic"

    def problem(self) -> oc.Problem:
        regression = oc.Regression(self.X, self.y)
        return oc.Problem(self.model, oc.Prediction(self.model.value, regression, self.X_new))


def _case(name, model, features, rng, convex_bias, **data) -> Case:
    X, beta = rng.normal(size=(200, features)), rng.normal(size=features)
    y = 20 + X @ beta + 3 * rng.normal(size=200)
    X_new = rng.normal(size=(len(model.value.index_set()), features))
    return Case(name, model, X, y, X_new, convex_bias, data)


def knapsack(items: int, seed: int) -> Case:
    """Weights from 1 to 100, and room for 30% of their total."""
    rng, m = np.random.default_rng(seed), pyo.ConcreteModel()
    weights = rng.integers(1, 101, items).tolist()
    m.value = pyo.Param(range(items), mutable=True)
    m.take = pyo.Var(range(items), domain=pyo.Binary)
    load = pyo.quicksum(w * m.take[i] for i, w in enumerate(weights))
    m.room = pyo.Constraint(expr=load <= int(0.3 * sum(weights)))
    m.goal = pyo.Objective(expr=pyo.sum_product(m.value, m.take), sense=pyo.maximize)
    return _case(f"knapsack {items}", m, 13, rng, "pessimistic")


def network(activities: int, seed: int) -> Case:
    """A project with a quarter as many events; each activity skips up to a tenth of them."""
    rng, m = np.random.default_rng(seed), pyo.ConcreteModel()
    events = activities // 4
    span, inner = max(events // 10, 2), np.arange(1, events - 1)
    later = np.concatenate([inner, rng.integers(0, events - 1, activities - 2 * len(inner))])
    tails = np.concatenate([np.maximum(inner - rng.integers(1, span + 1, len(inner)), 0), later])
    heads = np.concatenate(
        [inner, np.minimum(later + rng.integers(1, span + 1, len(later)), events - 1)]
    )
    arcs = list(zip(tails.tolist(), heads.tolist(), strict=True))
    m.value = pyo.Param(range(activities), mutable=True)
    m.time = pyo.Var(range(events), domain=pyo.NonNegativeReals)
    m.after = pyo.Constraint(
        range(activities), rule=lambda m, a: m.time[arcs[a][0]] + m.value[a] <= m.time[arcs[a][1]]
    )
    m.goal = pyo.Objective(expr=m.time[events - 1] - m.time[0])
    return _case(f"network {activities}", m, 10, rng, "optimistic", tails=tails, heads=heads)


def transport(size: int, seed: int) -> Case:
    """As many plants as markets, a fifth of spare supply, and a predicted rate on every lane."""
    rng, m = np.random.default_rng(seed), pyo.ConcreteModel()
    demand, supply = rng.integers(10, 41, size), rng.integers(15, 46, size)
    supply = np.ceil(supply * 1.2 * demand.sum() / supply.sum())
    places = range(size)
    m.value = pyo.Param(places, places, mutable=True)
    m.ship = pyo.Var(places, places, domain=pyo.NonNegativeReals)
    m.supply = pyo.Constraint(
        places, rule=lambda m, i: sum(m.ship[i, j] for j in places) <= supply[i]
    )
    m.demand = pyo.Constraint(
        places, rule=lambda m, j: sum(m.ship[i, j] for i in places) == demand[j]
    )
    m.goal = pyo.Objective(expr=pyo.sum_product(m.value, m.ship))
    return _case(
        f"transport {size}×{size}", m, 10, rng, "pessimistic", supply=supply, demand=demand
    )


def facilities(sites: int, seed: int) -> Case:
    """Uncapacitated facility location, with 2.5 customers a site and predicted serving costs."""
    rng, m = np.random.default_rng(seed), pyo.ConcreteModel()
    here, there = range(sites), range(sites * 5 // 2)
    rent = rng.uniform(15, 30, sites).tolist()
    m.value = pyo.Param(here, there, mutable=True)
    m.open = pyo.Var(here, domain=pyo.Binary)
    m.serve = pyo.Var(here, there, domain=pyo.UnitInterval)
    m.served = pyo.Constraint(there, rule=lambda m, j: sum(m.serve[i, j] for i in here) == 1)
    m.if_open = pyo.Constraint(here, there, rule=lambda m, i, j: m.serve[i, j] <= m.open[i])
    m.goal = pyo.Objective(
        expr=pyo.sum_product(m.value, m.serve) + sum(r * m.open[i] for i, r in enumerate(rent))
    )
    return _case(f"facilities {sites}×{len(there)}", m, 10, rng, "pessimistic")


Family = Callable[[int, int], Case]
