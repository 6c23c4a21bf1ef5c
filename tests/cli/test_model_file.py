"""The forms of a model file, and how new rows find their place in a Param."""

import pandas as pd
import pytest

import pyomo_opcost as oc
from tests.cli.desk import FLAGS, FOR_SALE, MODEL, PRICES, best_profit, csv, least_squares, write

HOUSES, UNLABELLED = list(FOR_SALE["house"]), FLAGS.removesuffix(" --index house")
ABSTRACT = """
from pyomo.environ import *
model = AbstractModel()
model.houses = RangeSet(4)
model.outlay = Param(model.houses)
model.price = Param(model.houses, mutable=True)
model.buy = Var(model.houses, domain=Binary)
model.limit = Constraint(rule=lambda m: summation(m.buy) <= 2)
model.profit = Objective(
    rule=lambda m: summation(m.price, m.buy) - summation(m.outlay, m.buy), sense=maximize
)
"""
TRANSPORT = """
from pyomo.environ import *
def build(towns, lanes):
    m = ConcreteModel()
    m.price = Param(towns.index, mutable=True)
    m.rate = Param(lanes.index, mutable=True)
    m.ship = Var(lanes.index, domain=NonNegativeReals)
    m.meet = Constraint(towns.index, rule=lambda m, t: sum(m.ship[:, t]) >= m.price[t])
    m.cost = Objective(expr=summation(m.rate, m.ship))
    return m
"""
SHARING = """
from pyomo.environ import *
m = ConcreteModel()
m.a, m.b, m.x = Param(mutable=True), Param(mutable=True), Var(bounds=(1, 2))
m.cost = Objective(expr=(1 + m.a - m.b) * m.x)
"""


def concrete(labels, ending="model = _make(rows)"):
    rows = f"rows = pd.DataFrame({{'outlay': {list(FOR_SALE['outlay'])}}}, pd.Index({labels}))"
    return "\n".join(["import pandas as pd", MODEL.replace("build", "_make"), rows, ending])


@pytest.mark.parametrize(
    ("ending", "name"),
    [
        ("model = _make(rows)\nif __name__ == '__main__': raise SystemExit", ""),
        ("m = _make(rows)", ""),
        ("a, b = _make(rows[:1]), _make(rows)", ":b"),
        ("def pyomo_create_model(options, model_options): return _make(rows)", ""),
        ("def create(): return _make(rows)", ""),
        ("", ":_make"),
    ],
)
def test_forms_of_model(run, ending, name):
    write("model.py", concrete(HOUSES, ending))
    write("new.csv", csv(FOR_SALE[::-1]))
    found = run(flags=FLAGS.replace("model.py", "model.py" + name))
    assert found.results[0]["policy_value"] == pytest.approx(best_profit(PRICES))


def test_an_abstract_model_with_its_data(run):
    write("model.py", ABSTRACT)
    write("a.dat", "param outlay := 1 450.5 2 660 3 950 4 430;")
    found = run("solve --data a.dat", UNLABELLED)
    assert found.results[0]["policy_value"] == pytest.approx(best_profit(PRICES))
    assert run("solve --data none.dat", UNLABELLED).refuses("none.dat")


def test_a_model_imports_its_neighbour(run):
    write("neighbouring_model.py", MODEL)
    write("model.py", "from neighbouring_model import build")
    assert run().prices == pytest.approx(PRICES)


def test_rows_are_never_matched_by_position_against_their_labels(run):
    write("model.py", concrete([1, 2, 3, 4]))
    write("new.csv", csv(FOR_SALE.assign(house=[1, 2, 3, 4])[::-1]))
    assert run(flags=UNLABELLED).refuses("--index")
    assert run().prices == pytest.approx(PRICES[::-1])
    write("model.py", concrete(HOUSES))
    assert run(flags=UNLABELLED).refuses("--index")
    assert run().refuses("only new.csv has '4'", "only Param price has '007'")
    write("new.csv", csv(FOR_SALE.assign(house="Elm")))
    assert run().refuses("repeats", "row 2, 3")


def test_dates_as_labels(run):
    write("model.py", concrete("pd.date_range('2030-01-01', periods=4)"))
    FOR_SALE.assign(house=pd.date_range("2030-01-01", periods=4))[::-1].to_excel("new.xlsx")
    found = run("solve --csv out.csv", FLAGS.replace("new.csv", "new.xlsx"))
    assert found.prices == pytest.approx(PRICES[::-1])
    assert found.results[0]["policy"]["buy"][0]["index"] == "2030-01-04"


def test_two_params_with_their_own_tables_and_one_of_two_dimensions(run):
    lanes = pd.DataFrame({"from": ["B", "B", "A", "A"], "to": [2, 1, 2, 1], "km": [5, 9, 8, 3]})
    freight = pd.DataFrame({"km": [1, 4, 6, 10], "rate": [2.0, 5.5, 6.0, 12.0]})
    write("model.py", TRANSPORT)
    write("lanes.csv", csv(lanes))
    write("freight.csv", csv(freight, sep=";", decimal=","))
    write("new.csv", csv(FOR_SALE[:2].assign(house=[2, 1])))
    found = run(
        "solve --param rate --train freight.csv --target rate --new lanes.csv --index from to"
    )
    rates = least_squares(freight[["km"]], freight["rate"], lanes[["km"]])
    (result,) = found.results
    assert result["policy_value"] == pytest.approx(PRICES[:2] @ rates[[0, 3]])
    assert [entry["index"] for entry in result["policy"]["ship"]] == lanes.iloc[
        :, :2
    ].values.tolist()
    assert list(oc.Fit.from_json("out.json", regression=1).predict(lanes)) == pytest.approx(rates)


def test_params_with_the_same_flags_share_a_regression(run):
    write("model.py", SHARING)
    write("a.csv", csv(FOR_SALE[:1]))
    flags = "model.py --train sold.csv --target price --param a --new a.csv --param b --new a.csv"
    ends = run("range --relative-slack 0.5 --index house", flags).results
    assert [len(end["fits"]) for end in ends] == [1, 1, 1]
    assert [end["policy_value"] for end in ends] == pytest.approx([1, 1, 1])


def test_a_scalar_param(run):
    lines = ["m.price = Param(mutable=True)", "m.x = Var(bounds=(1, 2))"]
    lines = ["m = ConcreteModel()", *lines, "m.cost = Objective(expr=m.price * m.x)"]
    write("model.py", "\n".join(["from pyomo.environ import *", *lines]))
    assert run().refuses("one number")
    write("new.csv", csv(FOR_SALE[:1]))
    assert run().results[0]["predictions"] == {"price": pytest.approx(PRICES[0])}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (MODEL.replace('"outlay"', '"cost"'), ["model.py, line 9", "KeyError", "'outlay'"]),
        (MODEL.replace("return m", ""), ["NoneType"]),
        (MODEL.replace("m.price", "m.worth"), ["no Param 'price'", "worth"]),
        (MODEL.replace("mutable=True", "initialize=1"), ["mutable=True"]),
        (MODEL.replace("return m", "rows.OUTLAY"), ["AttributeError", "OUTLAY"]),
        ("def build(:", ["SyntaxError", "line 1"]),
        ("import sys\nsys.exit(0)", ["line 2", "SystemExit"]),
        ("x = 1", ["no model or function"]),
        ("def a(): pass\ndef b(): pass", ["a, b", "model.py:NAME"]),
    ],
)
def test_mistakes_in_the_file_get_a_message(run, text, words):
    write("model.py", text)
    assert run().refuses(*words)
