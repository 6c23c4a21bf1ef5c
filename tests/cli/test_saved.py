"""The JSON file, and the fitted model that loads from it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pyomo_opcost as oc
from tests.cli.desk import FEATURES, FOR_SALE, SOLD, csv, least_squares, write

# Written by release 0.1.0 with COMMAND. Never regenerate it: users hold files like it.
VERSION_1 = Path(__file__).with_name("version_1.json")
COMMAND = "range --relative-slack 0.1 --categories region --missing mean"
TRAIN = SOLD.assign(region=["north", "south", "7"] * 4)
NEW = FOR_SALE.assign(region=["7", "south", "north", "7"], **{"âge": [np.nan, 2, 3, 4]})


@pytest.fixture
def results(run):
    write("sold.csv", csv(TRAIN))
    write("new.csv", csv(NEW))
    return run(COMMAND).results


def assert_predicts_the_same(path):
    results = json.loads(Path(path).read_bytes())["results"]
    assert [result["name"] for result in results] == ["optimistic", "nominal", "pessimistic"]
    for place, result in enumerate(results):
        saved = [entry["value"] for entry in result["predictions"]["price"]]
        for choice in (place, result["name"]):
            found = oc.Fit.from_json(path, result=choice).predict(NEW)
            assert list(found) == pytest.approx(saved, rel=1e-12)


def test_a_saved_model_predicts_the_same(results):
    assert_predicts_the_same("out.json")


def test_a_stored_file_of_version_1_still_loads():
    assert_predicts_the_same(VERSION_1)
    means, columns = SOLD[FEATURES].mean(), [*FEATURES, "region"]
    X, X_new = (pd.get_dummies(table[columns].fillna(means)) for table in (TRAIN, NEW))
    found = oc.Fit.from_json(VERSION_1, result="nominal").predict(NEW)
    assert list(found) == pytest.approx(least_squares(X, SOLD["price"], X_new), rel=1e-9)


def test_no_field_of_version_1_is_lost(results):
    def fields(value, path=()):
        if isinstance(value, dict):
            return {path}.union(*(fields(entry, (*path, name)) for name, entry in value.items()))
        return fields(value[0], path) if isinstance(value, list) and value else {path}

    old, new = (json.loads(path.read_bytes()) for path in (VERSION_1, Path("out.json")))
    assert fields(old) <= fields(new)
    assert (new["format"], new["format_version"]) == ("pyomo-opcost", 1)


@pytest.mark.parametrize(
    ("old", "new", "result", "message"),
    [
        ("", "", None, "Pass result=.*'nominal'"),
        ("", "", 3, "Pass result="),
        ('"format_version": 1', '"format_version": 2', 0, "version 2.*Upgrade"),
        ('"pyomo-opcost"', '"other"', 0, "not a result"),
        ('"intercept"', '"offset"', 0, "not a result"),
        ("}", "", 0, "not a result"),
    ],
)
def test_other_files_are_refused(tmp_path, old, new, result, message):
    write(path := tmp_path / "a.json", VERSION_1.read_text("utf-8").replace(old, new))
    with pytest.raises(oc.DataError, match=message):
        oc.Fit.from_json(path, result=result)


def test_a_loaded_model_refuses_rows_that_it_cannot_encode():
    fit = oc.Fit.from_json(VERSION_1, result=0)
    with pytest.raises(oc.DataError, match="'west'"):
        fit.predict(NEW.assign(region="west"))
    with pytest.raises(oc.DataError, match="'region'"):
        fit.predict(FOR_SALE)


def test_a_failed_point_of_a_sweep_is_kept_and_has_no_model(run):
    found = run("sweep --bias optimistic --loss absolute --c1 0 1000")
    assert found.code == 3
    assert [result["status"] for result in found.results] == ["optimal", "failed"]
    with pytest.raises(oc.DataError, match="has no model"):
        oc.Fit.from_json("out.json", result=1)
    assert run("sweep --bias optimistic --loss absolute --c1 1000").code == 1
