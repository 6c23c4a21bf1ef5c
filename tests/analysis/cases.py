"""Small problems whose V is known piece by piece, and a reference that uses only those pieces."""

from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
import pyomo.environ as pyo
from scipy.optimize import brentq

import pyomo_opcost as oc

BIASES = ("optimistic", "pessimistic")
ARCS = [(0, 1), (0, 2), (1, 3), (2, 3), (1, 4), (3, 4)]
PATHS = [(0, 4), (0, 2, 5), (1, 3, 5)]
WEIGHTS = np.array([2, 3, 3, 4, 2, 3])


def schedule(shift):
    """An LP with predictions in right-hand sides. V is the longest path."""
    m = pyo.ConcreteModel()
    m.y = pyo.Param(range(6), mutable=True)
    m.x = pyo.Var(range(5), domain=pyo.NonNegativeReals)
    m.after = pyo.Constraint(
        range(6), rule=lambda m, i: m.x[ARCS[i][0]] + m.y[i] + shift[i] <= m.x[ARCS[i][1]]
    )
    m.cost = pyo.Objective(expr=m.x[4] - m.x[0])
    return m, np.array([np.isin(range(6), path) for path in PATHS], float)


def suppliers(shift):
    """An LP with predictions in its objective: one of three, twice. Its ties are degenerate."""
    m = pyo.ConcreteModel()
    m.y = pyo.Param(range(6), mutable=True)
    m.x = pyo.Var(range(6), bounds=(0, 1))
    m.one = pyo.Constraint([0, 3], rule=lambda m, i: m.x[i] + m.x[i + 1] + m.x[i + 2] == 1)
    m.cost = pyo.Objective(expr=sum((m.y[i] + shift[i]) * m.x[i] for i in m.x))
    return m, np.array([np.concatenate(pair) for pair in product(np.eye(3), repeat=2)])


def knapsack(shift):
    """A MILP with predictions in its objective, maximised."""
    m = pyo.ConcreteModel()
    m.y = pyo.Param(range(6), mutable=True)
    m.x = pyo.Var(range(6), domain=pyo.Binary)
    m.room = pyo.Constraint(expr=sum(int(WEIGHTS[i]) * m.x[i] for i in m.x) <= 5)
    m.profit = pyo.Objective(expr=sum((m.y[i] + shift[i]) * m.x[i] for i in m.x), sense="maximize")
    return m, np.array([x for x in product((0.0, 1.0), repeat=6) if WEIGHTS @ x <= 5])


POLICIES = (schedule, suppliers, knapsack)


@dataclass
class Case:
    """V(β) = the greatest (`pick` = 1) or least (−1) of pieces·(X_new·β + shift)."""

    problem: oc.Problem
    block: pyo.ConcreteModel
    X: np.ndarray
    y: np.ndarray
    X_new: np.ndarray
    shift: np.ndarray
    pieces: np.ndarray
    pick: int
    sense: int
    radius: float | None

    def values(self, beta):
        return self.pieces @ (self.X_new @ beta + self.shift)

    def value(self, beta):
        return self.pick * np.max(self.pick * self.values(beta))

    def loss(self, beta):
        return np.sum((self.y - self.X @ beta) ** 2)

    def sign(self, bias):
        return self.sense * (1 if bias == "optimistic" else -1)

    def best_set(self, beta):
        values = self.values(beta)
        return set(np.flatnonzero(np.abs(values - self.value(beta)) < 1e-10).tolist())

    def optimum(self, bias, c1, hint=()):
        """β from the optimality conditions. `hint` holds the pieces likely to be best."""
        weight, count = self.sign(bias) * c1, len(self.pieces)
        if self.sign(bias) != self.pick:  # a least of pieces: try each
            candidates = [self._stationary([k], weight)[0] for k in range(count)]
            return min(candidates, key=lambda beta: self.loss(beta) + weight * self.value(beta))
        for pool, size in product((sorted(hint), range(count)), range(1, self.X.shape[1] + 2)):
            for tied in map(list, combinations(pool, size)):
                beta, shares = self._stationary(tied, weight)
                if beta is not None and shares.min() >= 0 and set(tied) <= self.best_set(beta):
                    return beta
        raise AssertionError("No set of pieces meets the optimality conditions.")

    def _stationary(self, tied, weight):
        """The least of loss + weight·piece where these pieces tie, and each one's share."""
        slopes, offsets = self.pieces[tied] @ self.X_new, self.pieces[tied] @ self.shift
        ties, size = slopes[1:] - slopes[0], self.X.shape[1]
        if len(ties) and np.linalg.matrix_rank(ties) < len(ties):
            return None, None
        system = np.zeros((size + len(ties),) * 2)
        system[size:, :size], system[:size, size:] = ties, ties.T
        right = np.append(2 * self.X.T @ self.y - weight * slopes[0], offsets[0] - offsets[1:])

        def solved(multiplier):
            system[:size, :size] = 2 * (self.X.T @ self.X + multiplier * np.eye(size))
            return np.linalg.solve(system, right)

        def excess(multiplier):
            return np.linalg.norm(solved(multiplier)[:size]) - (self.radius or np.inf)

        if excess(1e6) > 0:
            return None, None
        found = solved(0.0 if excess(0.0) <= 0 else brentq(excess, 0, 1e6, xtol=1e-13))
        shares = found[size:] / weight
        return found[:size], np.append(1 - shares.sum(), shares)


def make_case(policy, seed=0, ball=False):
    """The pieces lie close together at the best fit, so a small c1 changes which is best."""
    random = np.random.default_rng(seed)
    X, X_new = random.normal(size=(25, 3)) * [1, 2, 0.5], random.normal(size=(6, 3))
    y = X @ [2, -1, 1.5] + random.normal(size=25)
    beta = np.linalg.lstsq(X, y)[0]
    level = np.array([4, 4, 4, 4, 8, 4]) if policy is schedule else 4
    shift = level - X_new @ beta + random.normal(0, 0.3, 6)
    radius = 1.01 * np.linalg.norm(beta) if ball else None
    m, pieces = policy(shift.tolist())
    regression = oc.Regression(X, y, radius=radius, fit_intercept=False)
    problem = oc.Problem(m, oc.Prediction(m.y, regression, X_new))
    pick, sense = -1 if policy is suppliers else 1, -1 if policy is knapsack else 1
    return Case(problem, m, X, y, X_new, shift, pieces, pick, sense, radius)


def capped_supply(capacity, **options):
    """Demand is predicted as the mean, 10, with a least loss of 4. It must be met."""
    m = pyo.ConcreteModel()
    m.demand = pyo.Param(mutable=True)
    m.make = pyo.Var(bounds=(0, capacity))
    m.meet = pyo.Constraint(expr=m.make >= m.demand)
    m.cost = pyo.Objective(expr=3 * m.make)
    regression = oc.Regression(np.ones((4, 1)), [9, 11, 9, 11], fit_intercept=False, **options)
    return oc.Problem(m, oc.Prediction(m.demand, regression, [1.0]))
