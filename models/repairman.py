"""In which order should a crew visit sites that may fail? The travelling repairman.

A logistic regression gives each site's risk. The route minimises Σ risk·latency, where a site's
latency is the distance travelled on reaching it, and the start's is the whole tour. Under Cost 1
the risk is the probability of failure, sigmoid(f); under Cost 2 it is ln(1 + e^f).

The sites and the failure records are simulated.
"""

from itertools import permutations

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import pyomo_opcost as oc

BIASES = ("optimistic", "pessimistic")
LINKS = {1: "sigmoid", 2: "softplus"}
EFFECTS = pd.Series({"age": 0.8, "cables": 0.5, "past_faults": 0.6, "inspections": -0.4})


def routing_model(distance):
    """A tour from site 0, as a flow to each site along the arcs that lead up to it.

    Flows need no big-M and allow no subtour. Of any two sites exactly one lies on the way to the
    other, which is what makes the LP relaxation tight.
    """
    sites = range(len(distance))
    stops, arcs = sites[1:], list(permutations(sites, 2))
    ways = [(v, i, j) for v in stops for i, j in arcs if i != v and j != 0]

    m = pyo.ConcreteModel()
    m.risk = pyo.Param(sites, mutable=True)
    m.take = pyo.Var(arcs, domain=pyo.Binary)
    m.on_way = pyo.Var(ways, bounds=(0, 1))
    m.latency = pyo.Var(sites, bounds=(0, distance.max(axis=1).sum()))

    def entering(v, j):
        return sum(m.on_way[v, i, j] for i in sites if i not in (v, j))

    m.leave = pyo.Constraint(sites, rule=lambda m, i: sum(m.take[i, :]) == 1)
    m.enter = pyo.Constraint(sites, rule=lambda m, j: sum(m.take[:, j]) == 1)

    @m.Constraint(ways)
    def along_tour(m, v, i, j):
        flow, arc = m.on_way[v, i, j], m.take[i, j]
        return flow == arc if i == 0 or j == v else flow <= arc

    @m.Constraint(list(permutations(stops, 2)))
    def passes_through(m, v, i):
        return entering(v, i) == sum(m.on_way[v, i, j] for j in stops if j != i)

    @m.Constraint([(u, v) for u, v in permutations(stops, 2) if u < v])
    def one_comes_first(m, u, v):
        return entering(v, u) + entering(u, v) == 1

    @m.Constraint(sites)
    def travelled(m, v):
        legs = {(i, j): m.on_way[w, i, j] for w, i, j in ways if w == v} if v else m.take
        return m.latency[v] == sum(distance[arc] * used for arc, used in legs.items())

    m.cost = pyo.Objective(expr=sum(m.risk[v] * m.latency[v] for v in sites))
    return m


def simulate(nodes, rows, seed=0):
    """Distances between the sites, their features, and past records (X, failed)."""
    places, sites, records = np.random.default_rng(seed).spawn(3)
    points = places.uniform(0, 10, (nodes, 2))
    distance = np.linalg.norm(points[:, None] - points, axis=2)
    X = pd.DataFrame(records.normal(size=(rows, len(EFFECTS))), columns=EFFECTS.index)
    failed = records.logistic(size=rows) < X @ EFFECTS - 2
    features = pd.DataFrame(sites.normal(size=(nodes, len(EFFECTS))), columns=EFFECTS.index)
    return distance, features, X, failed


def repairman_problem(nodes=7, rows=23_000, cost=1, seed=0):
    """The Problem for `nodes` sites, `rows` training rows, and Cost 1 or Cost 2."""
    distance, features, X, failed = simulate(nodes, rows, seed)
    m = routing_model(distance)
    regression = oc.Regression(X, failed, loss="logistic", ridge=1.0)
    return oc.Problem(m, oc.Prediction(m.risk, regression, features, link=LINKS[cost]))


def route(result):
    """The sites in the order of their visits, ending back at 0."""
    return result.policy["latency"].sort_values().index.tolist()


def main(nodes=7, rows=23_000):
    print(f"Simulated data: {nodes} sites and {rows:,} past records.")
    results = []
    for cost in LINKS:
        problem, c1 = repairman_problem(nodes, rows, cost), rows / 1000
        for result in (problem.solve(), *(problem.solve(bias, c1) for bias in BIASES)):
            print(
                f"Cost {cost}  {result.question:<21} {result.policy_value:7.3f}  "
                f"loss {result.loss:.2f}  route {route(result)}  {result.status}"
            )
            results.append(result)
    return results


if __name__ == "__main__":
    main()
