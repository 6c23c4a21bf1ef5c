"""Small seeded policies, each written once and read both by Pyomo and by the references.

Predictions are of order 1 and of either sign, so every policy takes every loss and link.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pyomo.environ as pyo

INF = np.inf


@dataclass(frozen=True)
class Policy:
    """min cost(x, y)  s.t.  rows(x, y) ≥ 0,  0 ≤ x ≤ upper, with the first `whole` of x integer."""

    predictions: int
    upper: list[float]
    whole: int
    cost: Callable
    rows: Callable

    def model(self, sense=1, y_unit=1.0, cost_unit=1.0, params=1):
        """In other units, and with the predictions dealt out to Params y0, y1, …"""
        m, columns = pyo.ConcreteModel(), range(len(self.upper))
        for k in range(params):
            m.add_component(f"y{k}", pyo.Param(range(k, self.predictions, params), mutable=True))
        unit = [1.0 if j < self.whole else y_unit for j in columns]
        m.x = pyo.Var(
            columns,
            domain=lambda _, j: pyo.Integers if j < self.whole else pyo.Reals,
            bounds=lambda _, j: (0, None if self.upper[j] == INF else self.upper[j] * unit[j]),
        )
        x = [m.x[j] / unit[j] for j in columns]
        y = [m.component(f"y{i % params}")[i] / y_unit for i in range(self.predictions)]
        m.rows = pyo.ConstraintList()
        for row in self.rows(x, y):
            m.rows.add(row * y_unit >= 0)
        m.cost = pyo.Objective(expr=sense * cost_unit * self.cost(x, y), sense=sense)
        return m


def dot(a, x):
    return sum(float(a_j) * x_j for a_j, x_j in zip(a, x, strict=True))


def priced(base, x, y):
    return sum((float(b) + y_j) * x_j for b, x_j, y_j in zip(base, x, y, strict=True))


def schedule(rng):
    arcs, base = [(0, 1), (0, 2), (1, 2), (1, 3), (2, 3)], rng.uniform(1, 3, 5).tolist()
    return Policy(
        5,
        [INF] * 4,
        0,
        lambda x, y: x[3] - x[0],
        lambda x, y: [x[j] - x[i] - base[k] - y[k] for k, (i, j) in enumerate(arcs)],
    )


def transport(rng):
    """Supply is limited, so the duals are unbounded and some models leave no policy."""
    cost, supply = rng.uniform(1, 4, 4), rng.uniform(5, 7, 2).tolist()
    return Policy(
        2,
        [INF] * 4,
        0,
        lambda x, y: dot(cost, x),
        lambda x, y: (
            [supply[i] - x[2 * i] - x[2 * i + 1] for i in range(2)]
            + [x[j] + x[2 + j] - 3 - y[j] for j in range(2)]
        ),
    )


def depot(rng):
    """One demand can outgrow its capacity, and the worst policy's cost has no bound."""
    cost = rng.uniform(1, 2, 3) * [1, 2, 3]
    return Policy(
        2,
        [INF] * 3,
        0,
        lambda x, y: dot(cost, x),
        lambda x, y: [x[0] - 3 - y[0], x[1] + x[2] - 3 - y[1], 7 - x[0] - x[1]],
    )


def production(rng):
    use, margin = rng.uniform(0.5, 2, (2, 3)), rng.uniform(1, 3, 3)
    return Policy(
        3,
        [2.0, INF, INF],
        0,
        lambda x, y: 1 + 0.3 * y[0] - priced(margin, x, y),
        lambda x, y: [3 - dot(row, x) for row in use],
    )


def assignment(rng):
    base = rng.uniform(2, 4, 9)
    return Policy(
        9,
        [INF] * 9,
        0,
        lambda x, y: priced(base, x, y),
        lambda x, y: (
            [1 - sum(x[3 * i : 3 * i + 3]) for i in range(3)] + [sum(x[j::3]) - 1 for j in range(3)]
        ),
    )


def covering(rng):
    """x is unbounded, so a model under which a price is negative has no best policy."""
    gives, price = rng.uniform(0.5, 2, (2, 3)), rng.uniform(4, 5, 3)
    return Policy(
        3,
        [INF] * 3,
        0,
        lambda x, y: priced(price, x, y),
        lambda x, y: [dot(row, x) - 2 for row in gives],
    )


def knapsack(rng):
    weight, worth = rng.uniform(1, 3, 5), rng.uniform(0.5, 2, 5)
    return Policy(
        5, [1] * 5, 5, lambda x, y: -priced(worth, x, y), lambda x, y: [5 - dot(weight, x)]
    )


def repairman(rng):
    """One of the routes through three nodes, by the latency weighted with each prediction."""
    places = rng.uniform(0, 2, (4, 2))
    latency = np.zeros((3, 6))
    for k, route in enumerate(permutations(range(3))):
        legs = np.linalg.norm(np.diff(places[[3, *route]], axis=0), axis=1)
        latency[list(route), k] = legs.cumsum()
    return Policy(
        3,
        [1] * 6,
        6,
        lambda x, y: sum(y[i] * dot(latency[i], x) for i in range(3)),
        lambda x, y: [sum(x) - 1, 1 - sum(x)],
    )


def staffing(rng, most=INF):
    """An early, a late and a long shift cover two periods."""
    wage = rng.uniform(0.9, 1.1, 3) * [1, 1, 1.6]
    return Policy(
        2,
        [most, most, 2],
        3,
        lambda x, y: dot(wage, x),
        lambda x, y: [x[j] + x[2] - 2 - y[j] for j in range(2)],
    )


def small_staff(rng):
    return staffing(rng, most=3)


def overtime(rng):
    """Whole heads, and continuous overtime in each period."""
    wage = rng.uniform(0.9, 1.1, 3) * [1.5, 1.2, 1.2]
    return Policy(
        2,
        [INF, 1.5, 1.5],
        1,
        lambda x, y: dot(wage, x),
        lambda x, y: [x[0] + x[1 + j] - 2 - y[j] for j in range(2)],
    )


def market(rng, whole=0):
    """Both the price and the demand are predicted."""
    price = rng.uniform(1.5, 2.5, 2).tolist()
    return Policy(
        2,
        [4, 4],
        whole,
        lambda x, y: (price[0] + y[0]) * x[0] + price[1] * x[1],
        lambda x, y: [x[0] + x[1] - 3 - y[1]],
    )


def blend(rng, whole=0):
    """The yields are predicted."""
    price = rng.uniform(1.5, 2.5, 2)
    return Policy(
        2,
        [3, 4],
        whole,
        lambda x, y: dot(price, x),
        lambda x, y: [(2 + 0.5 * y[0]) * x[0] + (2 + 0.5 * y[1]) * x[1] - 7],
    )


POLICIES = {
    **{
        make.__name__: make
        for make in (
            *(schedule, transport, depot, production, assignment, covering, knapsack, repairman),
            *(staffing, small_staff, overtime, market, blend),
        )
    },
    "whole_market": lambda rng: market(rng, 2),
    "mixed_market": lambda rng: market(rng, 1),
    "whole_blend": lambda rng: blend(rng, 2),
    "mixed_blend": lambda rng: blend(rng, 1),
}
