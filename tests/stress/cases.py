"""A small seeded model for each cell, and the calls that every one of them must answer."""

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import pyomo_opcost as oc

BIASES = ("optimistic", "pessimistic")
CELLS = ("knapsack", "blend", "supply", "trucks", "both", "yield")


def training(rows=30, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(1, 3, (rows, 2)), columns=["size", "age"])
    return X, pd.Series(2 + X @ [3.0, -1.0] + rng.normal(0, 1, rows), name="target")


def new_rows(labels=("a", "b", "c")):
    rows = [[1.2, 2.5], [2.6, 1.4], [2.1, 2.2], [1.5, 1.1], [2.9, 2.8]]
    return pd.DataFrame(np.resize(rows, (len(labels), 2)), list(labels), ["size", "age"])


def block(cell, labels=("a", "b", "c")):
    """The predictions go into `p`, and the policy is `x`."""
    m = pyo.ConcreteModel()
    m.items_ = pyo.Set(initialize=labels)
    m.p = pyo.Param(m.items_, mutable=True)
    m.cap = pyo.Param(mutable=True, initialize=2)
    fee = {i: 3.0 + 1.3 * (k % 3) for k, i in enumerate(labels)}
    if cell in ("knapsack", "blend"):
        m.x = pyo.Var(labels, domain=pyo.Binary if cell == "knapsack" else pyo.UnitInterval)
        m.limit = pyo.Constraint(expr=sum(m.x.values()) <= m.cap)
        profit = sum((m.p[i] - fee[i]) * m.x[i] for i in labels)
        m.goal = pyo.Objective(expr=profit + 1, sense=pyo.maximize)
        return m
    m.x = pyo.Var(labels, domain=pyo.Integers if cell == "trucks" else pyo.Reals, bounds=(0, 3))
    m.short = pyo.Var(labels, bounds=(0, 50 if cell in ("both", "yield") else None))
    m.limit = pyo.Constraint(expr=sum(m.x.values()) <= 3 * m.cap)
    if cell == "yield":
        m.meet = pyo.Constraint(labels, rule=lambda m, *i: m.p[i] * m.x[i] + m.short[i] >= 9)
    else:
        m.meet = pyo.Constraint(labels, rule=lambda m, *i: 2 * m.x[i] + m.short[i] >= m.p[i])
    cost = sum(fee[i] * m.x[i] + 4 * m.short[i] for i in labels)
    if cell == "both":
        cost += 0.1 * m.p[labels[0]] * m.x[labels[0]]
    m.goal = pyo.Objective(expr=cost + 1)
    return m


def declare(m, X=None, y=None, X_new=None, **options):
    if X is None:
        X, y = training()
    X_new = new_rows(list(m.p.index_set())) if X_new is None else X_new
    return oc.Problem(m, oc.Prediction(m.p, oc.Regression(X, y, **options), X_new))


def problem(cell, **options):
    return declare(block(cell), **options)


def answers(problem, biases=BIASES, **options):
    """A Result from each kind of call, by name."""
    ends = problem.cost_range(loss_slack=1.0, **options)
    halfway = (ends.nominal.policy_value + ends.pessimistic.policy_value) / 2
    side = "at_least" if halfway > ends.nominal.policy_value else "at_most"
    return {
        "sequential": problem.solve(**options),
        **{bias: problem.solve(bias, 0.5, **options) for bias in biases},
        **{f"{bias} end": getattr(ends, bias) for bias in BIASES},
        "budget": problem.budget(**{side: halfway}, **options),
        "robust": problem.robust(loss_slack=1.0, **options),
        "sweep": problem.sweep("pessimistic", [0, 0.25], **options)[1],
    }


def market_split():
    """An integer policy that is feasible at once and takes hours to find the best of.

    The best is planted: it splits every row exactly, with x[0] = 0.
    """
    rng = np.random.default_rng(0)
    weights, planted = rng.integers(0, 100, (6, 50)), rng.integers(0, 2, 50) * (np.arange(50) > 0)
    m = pyo.ConcreteModel()
    m.p = pyo.Param(["a", "b", "c"], mutable=True)
    m.x = pyo.Var(range(50), domain=pyo.Binary)
    m.miss = pyo.Var(range(6), [1, -1], bounds=(0, 5000))
    m.split = pyo.ConstraintList()
    for k, row in enumerate(weights.tolist()):
        share = sum(w * m.x[j] for j, w in enumerate(row))
        m.split.add(share + m.miss[k, 1] - m.miss[k, -1] == int(planted @ row))
    m.goal = pyo.Objective(expr=sum(m.miss.values()) + m.p["a"] + 0.01 * m.p["b"] * m.x[0])
    return m
