"""One predicted demand of 20.5, which a loss slack of 2 moves by √2.2 either way."""

import pyomo.environ as pyo

import pyomo_opcost as oc

X, Y = [[1], [2], [3], [4], [5]], [10, 12, 15, 15, 19]
FORECAST, REACH = 20.5, 2.2**0.5


def declare(m, X=X, y=Y, at=(6,), **options):
    return oc.Problem(m, oc.Prediction(m.d, oc.Regression(X, y, **options), list(at)))


def stock(price=1.0, constant=0.0):
    """min price·s + constant, with s ≥ d."""
    m = pyo.ConcreteModel()
    m.d, m.s = pyo.Param(mutable=True), pyo.Var()
    m.cover = pyo.Constraint(expr=m.s >= m.d)
    m.cost = pyo.Objective(expr=price * m.s + constant)
    return m


def fixed_charge(capacity=100, sense=1):
    """min x + 5·on, with x == d and x ≤ capacity·on."""
    m = pyo.ConcreteModel()
    m.d, m.x, m.on = pyo.Param(mutable=True), pyo.Var(bounds=(0, 100)), pyo.Var(domain=pyo.Binary)
    m.balance = pyo.Constraint(expr=m.x == m.d)
    m.room = pyo.Constraint(expr=m.x <= capacity * m.on)
    m.cost = pyo.Objective(expr=sense * (m.x + 5 * m.on), sense=sense)
    return m
