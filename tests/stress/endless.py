"""Calls that would take long, through each solver. Each entry prepares one, and returns it."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import numpy as np

import pyomo_opcost as oc
from benchmarks import families
from tests.stress import cases


def _hard_policy(call, *arguments, **question):
    return lambda: partial(
        getattr(cases.declare(cases.market_split()), call), *arguments, **question
    )


def _hard_proof(family, size, **options):
    def prepare():
        case = family(size, 0)
        least = case.problem().solve().loss
        return partial(case.problem().cost_range, loss_slack=3 * least, **options)

    return prepare


def coin_tosses():
    rng = np.random.default_rng(0)
    return rng.normal(size=(600, 8)), rng.integers(0, 2, 600)


def _hard_fit():
    X, labels = coin_tosses()
    problem = cases.declare(cases.block("blend"), X, labels, X[:3], loss="zero_one", radius=1)
    return partial(problem.solve, "pessimistic", 1.0)


def _hard_training():
    m, rng = cases.market_split(), np.random.default_rng(0)
    X, costs = rng.normal(size=(20, 2)), rng.normal(size=(20, 3))
    learner = oc.DecisionRegressor(m, m.p)
    return lambda time_limit, tee=False: learner.set_params(time_limit=time_limit).fit(X, costs)


ENDLESS = {
    "sequential": _hard_policy("solve"),
    "optimistic": _hard_policy("solve", "optimistic", 1.0),
    "pessimistic": _hard_policy("solve", "pessimistic", 1.0),
    "cost_range": _hard_policy("cost_range", relative_slack=0.1),
    "budget": _hard_policy("budget", at_least=1000),
    "robust": _hard_policy("robust", relative_slack=0.1),
    "sweep": _hard_policy("sweep", "pessimistic", np.linspace(0, 1, 30)),
    "breakpoints": _hard_policy("breakpoints", "pessimistic", 5.0),
    "c1_grid": _hard_policy("c1_grid", "pessimistic"),
    "halfspaces": _hard_policy("halfspaces", at_least=5.0),
    "to_pyomo": _hard_policy("to_pyomo", "pessimistic", 1.0),
    "tightening a MILP": _hard_proof(families.facilities, 20),
    "tightening an LP": _hard_proof(families.network, 2000),
    "KKT on SCIP": _hard_proof(families.network, 400, method="kkt"),
    "the 0-1 loss": _hard_fit,
    "training on decisions": _hard_training,
}


@contextmanager
def ctrl_c_after(seconds):
    """From another process, as from a terminal: a solver may be holding the interpreter's lock."""
    code = f"import os, time; print(flush=True); time.sleep({seconds}); os.kill({os.getpid()}, 2)"
    # A shell starts its background jobs with SIGINT ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as keyboard:
        keyboard.stdout.readline()
        try:
            yield
        finally:
            keyboard.kill()
            left = signal.signal(signal.SIGINT, before)
            assert left is signal.default_int_handler, "the call left its own handler behind"
