"""Learn the travel times of a road grid for the route that they lead to.

The data follow the benchmark of Elmachtoub and Grigas, "Smart 'Predict, then Optimize'": times
are a polynomial of five features, with noise, so no linear model is right. The loss then decides
which errors the model makes.
"""

import numpy as np
import pyomo.environ as pyo

import pyomo_opcost as oc


def road_grid(side=5):
    """The quickest way from the north-west corner to the south-east, going east and south."""
    nodes, arcs = range(side * side), []
    for first in nodes[::side]:
        row = nodes[first : first + side]
        arcs += [(node, node + 1) for node in row[:-1]]
        arcs += [(node, node + side) for node in row if node + side in nodes]

    m = pyo.ConcreteModel()
    m.time = pyo.Param(arcs, mutable=True)
    m.take = pyo.Var(arcs, bounds=(0, 1))

    @m.Constraint(nodes)
    def flow(m, node):
        leaving = sum(m.take[a, b] for a, b in arcs if a == node)
        arriving = sum(m.take[a, b] for a, b in arcs if b == node)
        return leaving - arriving == (node == nodes[0]) - (node == nodes[-1])

    m.trip = pyo.Objective(expr=sum(m.time[arc] * m.take[arc] for arc in arcs))
    return m


def past_trips(count, arcs=40, seed=0):
    """Features, and the time on each arc, for `count` days."""
    random = np.random.RandomState(seed)
    effects = random.binomial(1, 0.5, (arcs, 5))
    X = random.normal(size=(count, 5))
    times = ((X @ effects.T / np.sqrt(5) + 3) ** 4 + 1) / 3.5**4
    return X, times * random.uniform(0.5, 1.5, times.shape)


def main():
    m = road_grid()
    X, times = past_trips(900)
    train, test = slice(400), slice(400, None)

    learner = oc.DecisionRegressor(m, m.time)
    losses = ["squared", "one_sided", "spo+"]
    table = oc.compare_losses(learner, X[train], times[train], losses=losses, ridge=[10], cv=3)
    print(table.round(4))

    learner.set_params(loss=table.loss[0], ridge=table.ridge[0]).fit(X[train], times[train])
    regret = learner.regret(X[test], times[test])
    print(f"{learner.loss} loss, {learner.status_}: trips take {regret:.1%} longer than the best")

    route = learner.decide(X[test][:1])["take"].iloc[0]
    print("First route:", list(route.index[route > 0.5]))
    return learner, regret, route


if __name__ == "__main__":
    main()
