import signal
from collections import Counter

import pytest

from pyomo_opcost import engine
from pyomo_opcost.solvers import base


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = Counter()
    for item in items:
        if thinned := item.get_closest_marker("thinned"):
            if seen[item.function] % thinned.args[0]:
                item.add_marker(pytest.mark.slow)
            seen[item.function] += 1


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


@pytest.fixture(autouse=True)
def ctrl_c():
    """A background job starts with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def patient(monkeypatch):
    """The small solves that follow a time limit get all the time they need, on any machine."""
    monkeypatch.setattr(base, "GRACE", 100.0)
