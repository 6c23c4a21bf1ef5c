"""Shift staffing: how many people should start each eight-hour shift at a service desk?

Arrivals in each two-hour period are counts, with a Poisson regression on eight simulated weeks.
Shifts are fixed in advance. Whatever they cannot serve goes to an agency, at a higher price.
"""

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import statsmodels.formula.api as smf

import pyomo_opcost as oc

PERIODS, SHIFT = 8, 4  # of two hours
WAGE, AGENCY = 200, 14  # for a shift, and for one customer
SERVED = 8  # customers a person in a period


def arrivals(seed=0, days=56):
    """Past periods with their counts, and the periods of next Monday."""
    rng = np.random.default_rng(seed)
    day, period = np.divmod(np.arange(PERIODS * days), PERIODS)
    history = pd.DataFrame({"period": period, "monday": day % 7 == 0})
    usual = np.array([22, 48, 66, 58, 52, 61, 40, 18])[period]
    history["customers"] = rng.poisson(usual * np.where(history["monday"], 1.25, 1.0))
    return history, pd.DataFrame({"period": range(PERIODS), "monday": True})


def build(customers):
    m = pyo.ConcreteModel()
    m.P = pyo.RangeSet(0, PERIODS - 1)
    m.S = pyo.RangeSet(0, PERIODS - SHIFT)
    m.customers = pyo.Param(m.P, initialize=dict(customers))
    m.start = pyo.Var(m.S, domain=pyo.NonNegativeIntegers)
    m.agency = pyo.Var(m.P, domain=pyo.NonNegativeReals)

    @m.Constraint(m.P)
    def cover(m, p):
        on_duty = sum(m.start[s] for s in m.S if s <= p < s + SHIFT)
        return SERVED * on_duty + m.agency[p] >= m.customers[p]

    m.cost = pyo.Objective(expr=WAGE * sum(m.start.values()) + AGENCY * sum(m.agency.values()))
    return m


def forecast(history):
    return smf.poisson("customers ~ C(period) + monday", history).fit(disp=False)


def main():
    history, monday = arrivals()
    prediction = oc.Prediction("customers", forecast(history), monday)
    problem = oc.Problem(build, prediction, recourse=["agency"])
    roster = problem.solve()
    day = problem.simulate(500, plan=roster, noise=True)
    answers = {
        "What will this roster cost on average?": problem.with_plan(roster).interval(0.95),
        "What may it cost on Monday?": day,
        "Which shifts are firm?": problem.simulate(200).decisions.loc["start"],
        "What would knowing the day's arrivals save, on average?": day.regret.mean(),
    }
    for question, answer in answers.items():
        print(question, answer, sep="\n", end="\n\n")
    return list(answers.values())


if __name__ == "__main__":
    main()
