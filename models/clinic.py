"""How soon can a patient pass through six clinic stations? (Tulabandhula and Rudin, eq. 4.)

    python models/clinic.py [manpower.csv]

The hours at each station are predicted from its patient load and length of stay. The paper uses
the 17 hospitals of the manpower data (Myers, 1990; `manpower` in the R package bestglm): pass a
CSV file with its columns Load, Stay and Hours. Without one, the data are simulated.
"""

import argparse

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import pyomo_opcost as oc

# Each station runs from one event to a later one, and is described by one row of the data.
EVENTS = {6: (1, 2), 7: (1, 3), 8: (2, 4), 9: (3, 4), 10: (2, 5), 11: (4, 5)}
ROWS = [1, 4, 7, 10, 12, 14]
FEATURES = ["Load", "Stay"]


def schedule_model():
    m = pyo.ConcreteModel()
    m.hours = pyo.Param(list(EVENTS), mutable=True)
    m.time = pyo.Var(range(1, 6), domain=pyo.NonNegativeReals)

    @m.Constraint(list(EVENTS))
    def after(m, station):
        start, end = EVENTS[station]
        return m.time[start] + m.hours[station] <= m.time[end]

    m.span = pyo.Objective(expr=m.time[5] - m.time[1])
    return m


def hospitals(path=None):
    """The manpower data at `path`, or else 17 simulated hospitals of about the same sizes."""
    if path is not None:
        print(f"Data: {path}")
        return pd.read_csv(path)
    print("Data: 17 simulated hospitals, as no manpower CSV was given.")
    random = np.random.default_rng(0)
    load, stay = np.geomspace(15, 500, 17), random.uniform(4, 8, 17)
    hours = 34 * load + random.normal(0, 700, 17)
    return pd.DataFrame({"Load": load, "Stay": stay, "Hours": hours.clip(100)})


def clinic_problem(data):
    """The Problem, trained on the rows that are not stations, and the stations' (X, y)."""
    train, stations = data.drop(index=ROWS), data.loc[ROWS].set_axis(list(EVENTS))
    m = schedule_model()
    regression = oc.Regression(train[FEATURES], train["Hours"], fit_intercept=False)
    problem = oc.Problem(m, oc.Prediction(m.hours, regression, stations))
    return problem, (stations[FEATURES], stations["Hours"])


def main(path=None):
    problem, _ = clinic_problem(hospitals(path))
    results = [problem.solve(), problem.solve("optimistic", 500), problem.solve("pessimistic", 500)]
    for answer in [*results, problem.cost_range(relative_slack=0.05)]:
        print(f"\n{answer}")
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("csv", nargs="?", help="the manpower data; simulated if left out")
    main(parser.parse_args().csv)
