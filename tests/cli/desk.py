"""An analyst's folder: a model, its tables, and the command run on them."""

import json
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

_RNG = np.random.default_rng(0)
SOLD = pd.DataFrame(
    {"floor area": _RNG.integers(900, 2600, 12), "âge": _RNG.uniform(1, 40, 12).round(2)}
)
SOLD["price"] = (0.5 * SOLD["floor area"] - 3 * SOLD["âge"] + _RNG.normal(0, 40, 12)).round(1)
FOR_SALE = pd.DataFrame(
    {
        "house": ["Elm", "NA", "007", "Oak, upper"],
        "floor area": [1000, 1500, 2000, 1200],
        "âge": [3.5, 20.25, 11.0, 30.0],
        "outlay": [450.5, 660, 950, 430],
    }
)
MODEL = """
import pyomo.environ as pyo

def build(rows):
    m = pyo.ConcreteModel()
    m.price = pyo.Param(rows.index, mutable=True)
    m.buy = pyo.Var(rows.index, domain=pyo.Binary)
    m.limit = pyo.Constraint(expr=sum(m.buy.values()) <= 2)
    gain = sum((m.price[i] - rows["outlay"][i]) * m.buy[i] for i in rows.index)
    m.profit = pyo.Objective(expr=gain, sense=pyo.maximize)
    return m
"""
FLAGS = "model.py --param price --train sold.csv --target price --new new.csv --index house"


def least_squares(X, y, new):
    """Predictions for `new`, by NumPy alone."""
    coef = np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]).astype(float), y)[0]
    return np.asarray(new, float) @ coef[:-1] + coef[-1]


def best_profit(prices):
    gains = np.maximum(prices - FOR_SALE["outlay"], 0)
    return max(map(sum, combinations(gains, 2)))


FEATURES = ["floor area", "âge"]
PRICES = least_squares(SOLD[FEATURES], SOLD["price"], FOR_SALE[FEATURES])


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def results(self):
        assert self.code in (0, 3), self.err
        return json.loads(Path("out.json").read_text("utf-8"))["results"]

    @property
    def prices(self):
        return [entry["value"] for entry in self.results[0]["predictions"]["price"]]

    def refuses(self, *words):
        assert self.code in (1, 2), self.out
        assert all(word in self.err for word in words), self.err
        return not Path("out.json").exists()


def write(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))


def csv(table, **options):
    return table.to_csv(**{"index": False, "lineterminator": "\n", **options})
