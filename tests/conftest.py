import pytest

from pyomo_opcost import engine
from pyomo_opcost.solvers import base


@pytest.fixture(autouse=True)
def conflicts(monkeypatch):
    """A bound that passes a checked point fails the test, even in a side question."""
    found, finish = [], engine.Run.finish

    def record(run):
        finish(run)
        found.extend(run.verdict.conflicts)

    monkeypatch.setattr(engine.Run, "finish", record)
    yield found
    assert not found


@pytest.fixture
def patient(monkeypatch):
    """The small solves that follow a time limit get all the time they need, on any machine."""
    monkeypatch.setattr(base, "GRACE", 100.0)
