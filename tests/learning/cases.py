"""Small policies whose vertices are listed by hand or by enumeration, and reference losses."""

import itertools
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo

import pyomo_opcost as oc


@dataclass
class Case:
    """The model's objective at costs c is slopes·c + levels, over its extreme policies."""

    model: pyo.ConcreteModel
    slopes: np.ndarray
    levels: np.ndarray
    sense: int
    lower: np.ndarray
    upper: np.ndarray

    def learner(self, **options):
        return oc.DecisionRegressor(self.model, self.model.c, **options)

    def values(self, costs):
        """Of each policy at each row of costs, signed so that less is better."""
        return self.sense * (costs @ self.slopes.T + self.levels)

    def regrets(self, predicted, costs):
        """With the worst of tied policies."""
        estimated, true = self.values(predicted), self.values(costs)
        tied = estimated <= estimated.min(axis=1, keepdims=True) + 1e-12
        return np.where(tied, true, -np.inf).max(axis=1) - true.min(axis=1)

    def loss(self, name, f, costs, p=None):
        """Each instance's loss, as a CVXPY expression in the linear model's values f."""
        best = self.values(costs).argmin(axis=1)
        if name == "spo+":
            levels = np.tile(self.levels, (len(costs), 1))
            values = self.sense * ((2 * f - costs) @ self.slopes.T + levels)
            return values[np.arange(len(costs)), best] - cp.min(values, axis=1)
        if name == "log":
            return cp.sum(cp.logistic(f) - cp.multiply(costs, f), axis=1)
        error = cp.abs(f - costs)
        if name.startswith("one_sided"):
            down, up = self.slopes[best] - self.lower, self.upper - self.slopes[best]
            dearer = self.sense * (f - costs)
            error = cp.multiply(down, cp.pos(dearer)) + cp.multiply(up, cp.neg(dearer))
        return cp.sum(cp.power(error, p or (2 if "squared" in name else 1)), axis=1)

    def linear(self, X, coef, intercept):
        if X.ndim == 2:
            return X @ coef.T + cp.vstack([intercept] * len(X))
        return cp.reshape(X.reshape(-1, X.shape[2]) @ coef + intercept, X.shape[:2], order="C")

    def objective(self, X, costs, weights, coef, intercept, loss, p=None, ridge=0.0, lasso=0.0):
        f = self.linear(X, coef, intercept)
        penalty = ridge * cp.sum_squares(coef) + lasso * cp.sum(cp.abs(coef))
        return weights @ self.loss(loss, f, costs, p) + penalty

    def optimum(self, X, costs, weights, fit_intercept=True, **options):
        shape = () if X.ndim == 3 else (costs.shape[1],)
        coef = cp.Variable((*shape, X.shape[-1]))
        intercept = cp.Variable(shape) if fit_intercept else cp.Constant(np.zeros(shape))
        objective = self.objective(X, costs, weights, coef, intercept, **options)
        return cp.Problem(cp.Minimize(objective)).solve("CLARABEL")


def _model(size, sense, objective, **variable):
    m = pyo.ConcreteModel()
    m.c = pyo.Param(range(size), mutable=True)
    m.x = pyo.Var(range(size), **variable)
    m.goal = pyo.Objective(rule=objective, sense=sense)
    return m


def _total(m):
    return sum(m.c[i] * m.x[i] for i in m.x)


def choice(size=3):
    m = _model(size, pyo.minimize, _total, domain=pyo.NonNegativeReals)
    m.one = pyo.Constraint(rule=lambda m: sum(m.x.values()) == 1)
    return Case(m, np.eye(size), np.zeros(size), 1, np.zeros(size), np.ones(size))


def knapsack():
    """A maximised MILP with known outlays, a constant and a prediction that stands alone."""
    weights, outlay = np.array([3, 4, 2, 5, 3]), np.array([0.2, 0.4, 0.1, 0.3, 0.5])
    m = _model(
        5,
        pyo.maximize,
        lambda m: _total(m) - sum(outlay[i] * m.x[i] for i in m.x) + 2 * m.c[0] + 7,
        domain=pyo.Binary,
    )
    m.room = pyo.Constraint(rule=lambda m: sum(weights[i] * m.x[i] for i in m.x) <= 9)
    x = np.array([x for x in itertools.product((0, 1), repeat=5) if weights @ x <= 9])
    alone = 2 * np.eye(5)[0]
    return Case(m, x + alone, 7 - x @ outlay, -1, alone, alone + 1)


def blend():
    """A minimised LP with fractional vertices: −1 ≤ x ≤ 2 with x₀ + 2x₁ + x₂ = 1.5."""
    row, x = np.array([1.0, 2.0, 1.0]), []
    m = _model(3, pyo.minimize, lambda m: _total(m) + 0.3 * m.x[1] - 4, bounds=(-1, 2))
    m.mix = pyo.Constraint(rule=lambda m: sum(row[i] * m.x[i] for i in m.x) == 1.5)
    for free, ends in itertools.product(range(3), itertools.product((-1.0, 2.0), repeat=2)):
        vertex = np.insert(ends, free, 0.0)
        vertex[free] = (1.5 - row @ vertex) / row[free]
        x += [vertex] * bool(-1 <= vertex[free] <= 2)
    x = np.array(x)
    return Case(m, x, 0.3 * x[:, 1] - 4, 1, np.full(3, -1.0), np.full(3, 2.0))


def covering(domain=pyo.NonNegativeReals):
    """Σx ≥ 1 with x ≥ 0. It is unbounded at a negative cost, and else the choice of one."""
    m = _model(3, pyo.minimize, _total, domain=domain)
    m.enough = pyo.Constraint(expr=sum(m.x.values()) >= 1)
    return Case(m, np.eye(3), np.zeros(3), 1, np.zeros(3), np.full(3, np.inf))


CASES = [choice, knapsack, blend]


def sample(case, count=30, seed=0, shared=False):
    """Features, costs between 0 and 1, and weights."""
    random, size = np.random.default_rng(seed), case.slopes.shape[1]
    X = random.normal(size=(count, size, 2) if shared else (count, 2)) + 0.5
    signal = X @ random.normal(size=2 if shared else (2, size))
    costs = 1 / (1 + np.exp(signal + random.normal(size=(count, size))))
    return X, costs, random.uniform(0.5, 2, count)
