"""The exported training problem has the optimum that `fit` proves, by solvers that read it."""

import highspy
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pyscipopt
import pytest

import pyomo_opcost as oc
from tests.learning.cases import blend, choice, covering, knapsack, sample


def scip_optimum(path):
    model = pyscipopt.Model()
    model.hideOutput()
    model.readProblem(str(path))
    model.setParams({"numerics/feastol": 1e-8, "limits/gap": 1e-7})
    model.optimize()
    return model.getObjVal()


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("suffix", [".lp", ".mps"])
@pytest.mark.parametrize(
    ("make", "loss"),
    [
        (blend, "spo+"),
        (knapsack, "spo+"),
        (covering, "spo+"),
        (lambda: covering(pyo.NonNegativeIntegers), "spo+"),
        (blend, "one_sided"),
        (knapsack, "absolute"),
    ],
)
def test_linear_files(make, loss, suffix, shared, tmp_path):
    case, path = make(), tmp_path / f"training{suffix}"
    data = sample(case, count=12, shared=shared)
    learner = case.learner(loss=loss, lasso=0.2)
    learner.write(path, *data)
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(path))
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(learner.fit(*data).objective_, rel=1e-6)


@pytest.mark.parametrize("loss", ["squared", "one_sided_squared", "spo+"])
def test_quadratic_files(loss, tmp_path):
    case, path = knapsack(), tmp_path / "training.lp"
    data = sample(case, count=6, shared=True)
    learner = case.learner(loss=loss, ridge=0.5, fit_intercept=False)
    learner.write(path, *data)
    assert scip_optimum(path) == pytest.approx(learner.fit(*data).objective_, rel=1e-6)


@pytest.mark.parametrize("options", [{"loss": "log"}, {"loss": "one_sided", "p": 3}])
def test_nonlinear_losses_need_an_nl_file(options, tmp_path):
    case = blend()
    X, costs, weights = sample(case, count=2, shared=True)
    data = X[..., :1], costs, weights  # one coefficient, as SCIP does not see that this is convex
    learner = case.learner(ridge=0.5, fit_intercept=False, **options)
    with pytest.raises(oc.UnsupportedModelError, match=r"\.nl"):
        learner.write(tmp_path / "training.lp", *data)
    learner.write(tmp_path / "training.nl", *data)
    optimum = learner.fit(*data).objective_
    assert scip_optimum(tmp_path / "training.nl") == pytest.approx(optimum, rel=1e-6)


def test_pyomo_model_names_its_coefficients():
    X, costs, _ = sample(choice())
    X, costs = pd.DataFrame(X, columns=["u", "v"]), pd.DataFrame(costs, columns=list("abc"))
    learner = oc.CostSensitiveClassifier(loss="absolute")
    model = learner.to_pyomo(X, costs)
    pyo.SolverFactory("highs").solve(model)
    learner.fit(X, costs)
    coef = np.array([[model.regression.coef[k, j].value for j in "uv"] for k in "abc"])
    assert coef == pytest.approx(learner.coef_, abs=1e-6)
    assert model.regression.intercept["b"].value == pytest.approx(learner.intercept_[1], abs=1e-6)
    assert pyo.value(model.objective) == pytest.approx(learner.objective_, rel=1e-6)
