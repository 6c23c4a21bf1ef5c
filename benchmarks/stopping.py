"""How long a call that would take hours runs on after its time limit, and after Ctrl-C."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyomo_opcost as oc
from benchmarks.measure import print_table, timed
from tests.stress.endless import ENDLESS, ctrl_c_after

SECONDS = 1.0


def main(quick: bool) -> None:
    names = list(ENDLESS)[: 1 if quick else None]
    with warnings.catch_warnings(action="ignore", category=oc.OpCostWarning):
        rows = [
            {"stopped by": cause, "calls": len(names), "longest overrun, s": max(map(late, names))}
            for cause, late in (("time_limit, with tee", _after_limit), ("Ctrl-C", _after_ctrl_c))
        ]
    print_table("Stopping", rows)


@contextmanager
def _without_stdout() -> Iterator[None]:
    saved = os.dup(1)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _after_limit(name: str) -> float:
    def run() -> None:
        with suppress(oc.SolverError):
            work(time_limit=SECONDS, tee=True)

    work = ENDLESS[name]()
    with _without_stdout():
        return timed(run)[0] - SECONDS


def _after_ctrl_c(name: str) -> float:
    def run() -> None:
        with suppress(KeyboardInterrupt):
            work(time_limit=100)

    work = ENDLESS[name]()
    with ctrl_c_after(SECONDS):
        return timed(run)[0] - SECONDS
