"""Small problems whose policy value has a closed form."""

import numpy as np
import pyomo.environ as pyo

import pyomo_opcost as oc

ARCS = [(0, 1), (0, 2), (1, 3), (2, 3), (1, 4), (3, 4)]
PATHS = np.array([[1, 0, 0, 0, 1, 0], [1, 0, 1, 0, 0, 1], [0, 1, 0, 1, 0, 1]])
OUTLAY = np.array([3.0, 5.0, 2.0, 6.0, 4.0, 1.0])


def data(n=40, p=2, seed=0):
    random = np.random.default_rng(seed)
    X = random.uniform(0.5, 3, (n + 6, p))
    return X[:n], X[:n] @ np.linspace(1, 2, p) + random.normal(size=n), X[n:]


def block():
    m = pyo.ConcreteModel()
    m.y = pyo.Param(range(6), mutable=True)
    return m


def schedule():
    m = block()
    m.time = pyo.Var(range(5), domain=pyo.NonNegativeReals)
    m.after = pyo.Constraint(
        range(6), rule=lambda m, i: m.time[ARCS[i][0]] + m.y[i] <= m.time[ARCS[i][1]]
    )
    m.span = pyo.Objective(expr=m.time[4] - m.time[0])
    return m


def span(y):
    return (y @ PATHS.T).max(axis=1)


def knapsack(domain=pyo.Binary, sense=pyo.maximize):
    m = block()
    m.buy = pyo.Var(range(6), domain=domain)
    m.limit = pyo.Constraint(expr=sum(m.buy.values()) <= 3)
    profit = sum((m.y[i] - OUTLAY[i]) * m.buy[i] for i in range(6))
    m.goal = pyo.Objective(expr=profit if sense == pyo.maximize else 7 - profit, sense=sense)
    return m


def profit(y):
    return np.sort(np.maximum(y - OUTLAY, 0), axis=1)[:, -3:].sum(axis=1)


def staffing(domain=pyo.NonNegativeIntegers, most=None):
    """One head count covers all six loads."""
    m = block()
    m.staff = pyo.Var(domain=domain, bounds=(0, most))
    m.cover = pyo.Constraint(range(6), rule=lambda m, i: m.staff >= m.y[i])
    m.wages = pyo.Objective(expr=2 * m.staff + 1)
    return m


def problem_of(m, *, link=None, sample=None, **options):
    X, y, X_new = sample or data()
    return oc.Problem(m, oc.Prediction(m.y, oc.Regression(X, y, **options), X_new, link=link))
