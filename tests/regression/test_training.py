"""Rows that come in chunks give the fit of the whole table."""

import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import pyomo_opcost as oc
from tests.stress import cases

X, y = cases.training(500)
WEIGHTS = (X["age"] > 1.2) * X["size"]
PARTS = [slice(0, 1), slice(1, 1), slice(1, 300), slice(300, None)]

SOURCES = {
    "chunks": lambda: {"X": ((X[part], y[part], WEIGHTS[part]) for part in PARTS)},
    "chunks with their columns in any order": lambda: {
        "X": [(X[p].iloc[:, :: (-1) ** k], y[p], WEIGHTS[p]) for k, p in enumerate(PARTS)]
    },
    "Dask DataFrame": lambda: dict(
        zip(
            ("X", "y", "sample_weight"),
            (dd.from_pandas(t, 4) for t in (X, y, WEIGHTS)),
            strict=True,
        )
    ),
    "Dask array": lambda: {
        "X": da.from_array(X.to_numpy(), (128, 1)),
        "y": da.from_array(y.to_numpy(), 128),
        "sample_weight": da.from_array(WEIGHTS.to_numpy(), 128),
    },
}


def problem_of(regression):
    m = cases.block("knapsack")
    return oc.Problem(m, oc.Prediction(m.p, regression, cases.new_rows().to_numpy()))


@pytest.mark.parametrize("source", SOURCES)
def test_the_answers_are_those_of_the_whole_table(source):
    problem = problem_of(oc.Regression(**SOURCES[source]()))
    root, fit = np.sqrt(WEIGHTS.to_numpy()), problem.solve()
    expected = np.linalg.lstsq(X.assign(one=1.0).to_numpy() * root[:, None], y * root)[0]
    assert [*fit.coef, fit.intercept] == pytest.approx(expected, rel=1e-10)
    whole = cases.answers(problem_of(oc.Regression(X, y, sample_weight=WEIGHTS)))
    for name, result in cases.answers(problem).items():
        assert result.objective == pytest.approx(whole[name].objective, rel=1e-6)


def test_chunks_are_not_kept():
    def chunks():
        for _ in range(40):
            yield (rows := np.random.default_rng(0).normal(size=(50_000, 5))), rows.sum(axis=1)

    tracemalloc.start()
    regression, peak = oc.Regression(chunks()), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "2000000 rows" in repr(regression)
    assert peak < 10e6  # the rows take 96 MB


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": [(X, y), (X[["age"]], y)]}, "lacks the column 'size'"),
        ({"X": [(X, y), (X, y.where(y.index != 8))]}, "missing at row 8"),
        ({"X": iter([])}, "no training row"),
        ({"X": X}, "y is missing"),
        ({"X": [(X, y)], "loss": "absolute"}, "Only squared loss"),
        ({"X": dd.from_pandas(X, 2), "y": y}, "must be Dask too"),
    ],
)
def test_bad_chunks_are_named(arguments, message):
    with pytest.raises(oc.DataError, match=message):
        oc.Regression(**arguments)


@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"loss": "absolute"}])
def test_a_row_is_outside_the_data_once_its_leverage_passes_every_training_rows(options):
    new = pd.DataFrame(np.random.default_rng(0).uniform(0.5, 3.5, (300, 2)), columns=X.columns)
    width = 2 + options.get("fit_intercept", True)
    old, rows = (table.assign(one=1.0).to_numpy()[:, :width] for table in (X, new))
    inverse = np.linalg.inv((old.T * WEIGHTS.to_numpy()) @ old)
    most = np.sum(old @ inverse * old, axis=1)[WEIGHTS > 0].max()
    spec = oc.Regression(X, y, sample_weight=WEIGHTS, **options)._spec
    outside = spec.training.leverage.outside(spec.design("X_new", new)[1])
    assert 0 < outside.sum() < len(new)
    assert np.array_equal(outside, np.sum(rows @ inverse * rows, axis=1) > most)
