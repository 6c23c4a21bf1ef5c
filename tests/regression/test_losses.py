"""Each loss on its own: the plain fit, large data, and the ways in which there is no fit."""

import numpy as np
import pyomo.environ as pyo
import pytest
from sklearn import linear_model, svm

import pyomo_opcost as oc
from tests.conformance import checks, references
from tests.conformance.case import Case
from tests.conformance.grid import BIASES, case_for
from tests.conformance.training import LOSSES
from tests.stress import cases

CLASSIFIERS = [name for name, loss in LOSSES.items() if loss.classification]


def declare(X, y, cell="knapsack", **options):
    return cases.declare(cases.block(cell), X, y, np.asarray(X)[:3], **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ridge": 2.0, "weighted": True},
        {"lasso": 1.5, "standardize": True},
        {"radius": 0.3, "intercept": False, "lasso": 0.2, "ridge": 0.2},
    ],
    ids=lambda options: "+".join(options),
)
@pytest.mark.parametrize("loss", LOSSES)
def test_the_sequential_fit_matches_cvxpy_or_a_grid(loss, options):
    size = {"size": 4, "rows": 40} if LOSSES[loss].convex else {}
    checks.check_fit(case_for("knapsack", loss, 1, **size, **options))


ROWS = 60
PEERS = {
    "ridge": ("squared", {"ridge": 3.0}, linear_model.Ridge(3.0)),
    "lasso": ("squared", {"lasso": 20.0}, linear_model.Lasso(10 / ROWS, tol=1e-12)),
    "elastic net": (
        "squared",
        {"lasso": 10.0, "ridge": 5.0},
        linear_model.ElasticNet(10 / ROWS, l1_ratio=0.5, tol=1e-12),
    ),
    "absolute": ("absolute", {}, linear_model.QuantileRegressor(alpha=0)),
    "quantile": (
        "quantile",
        {"lasso": 3.0},
        linear_model.QuantileRegressor(quantile=0.7, alpha=3 / ROWS),
    ),
    "logistic": ("logistic", {"ridge": 0.25}, linear_model.LogisticRegression(C=2, tol=1e-10)),
    "hinge": ("hinge", {"ridge": 0.25}, svm.SVC(C=2, kernel="linear", tol=1e-9)),
}


@pytest.mark.parametrize("name", PEERS)
def test_the_coefficients_match_scikit_learn(name):
    loss, options, peer = PEERS[name]
    case = Case("knapsack", 2, loss=loss, size=5, rows=ROWS, **options)
    result, peer = case.problem.solve(), peer.fit(*case.trainings[0].data[:2])
    expected = np.append(peer.coef_, peer.intercept_)
    assert [*result.coef, result.intercept] == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize("bias", BIASES)
@pytest.mark.parametrize("loss", ["logistic", "exponential", "huber"])
@pytest.mark.thinned(3)
def test_a_smooth_loss_takes_100_000_rows_with_no_pyomo_expression(loss, bias, monkeypatch):
    """20 rows, each 5,000 times, have the optimum of those 20 at 1/5,000 of the c1."""
    case, copies = case_for("knapsack", loss), 5_000
    X, y, _ = case.trainings[0].data
    regression = oc.Regression(np.tile(X, (copies, 1)), np.tile(y, copies), loss=LOSSES[loss])
    m = case.policy.model()
    problem = oc.Problem(m, oc.Prediction(m.y0, regression, case.X_new))
    expected = checks.check_solve(case, bias, 0.5).objective
    monkeypatch.setattr(pyo.Var, "__new__", lambda *_: pytest.fail("a Pyomo model was built"))
    result = problem.solve(bias, 0.5 * copies)
    assert result.status == "optimal"
    assert result.objective / copies == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("loss", ["logistic", "exponential"])
@pytest.mark.parametrize("overlap", [[], [0.0, 0.0]], ids=["separated", "touching"])
def test_separable_classes_need_a_penalty(loss, overlap):
    X, y = np.array([[-2.0, -1, 1, 3, *overlap]]).T, [0, 0, 1, 1, 0, 1][: 4 + len(overlap)]
    with pytest.raises(oc.UnboundedError, match=r"separa.*ridge"):
        declare(X, y, loss=loss).solve()
    assert declare(X, y, loss=loss, ridge=0.1).solve().status == "optimal"


@pytest.mark.parametrize("bias", BIASES)
@pytest.mark.parametrize("policy", ["schedule", "repairman"])
@pytest.mark.parametrize("loss", ["absolute", "quantile", "huber", "logistic", "hinge"])
def test_a_bias_that_outgrows_a_linear_loss_is_unbounded(loss, policy, bias):
    case, side = case_for(policy, loss), checks.SIDES[bias]
    assert references.far_score(case, references.Question(side, weight=200)) < 0
    with pytest.raises(oc.UnboundedError, match=r"outgrows the loss.*Lower c1"):
        case.problem.solve(bias, 200)


@pytest.mark.parametrize("loss", CLASSIFIERS)
@pytest.mark.parametrize(
    ("y", "message"),
    [([0, 1, 2, 1], "has 3: 0, 1, 2"), ([1, 1, 1, 1], "has 1: 1"), ([0, 1, None, 1], "row 2")],
)
def test_wrong_labels_are_listed(loss, y, message):
    with pytest.raises(oc.DataError, match=message):
        oc.Regression(np.eye(4), y, loss=loss, radius=1)


@pytest.mark.parametrize("labels", [(0, 1), (False, True), ("no", "yes"), (2.5, 7)])
def test_the_larger_label_is_the_positive_class(labels):
    X, y, _ = Case("knapsack", loss="logistic").trainings[0].data
    result = declare(X, [labels[int(sign > 0)] for sign in y], loss="logistic").solve()
    assert result.coef.tolist() == declare(X, y, loss="logistic").solve().coef.tolist()


@pytest.mark.parametrize("loss", ["ramp", "zero_one"])
def test_a_bounded_loss_needs_the_ball(loss):
    with pytest.raises(oc.DataError, match="needs `radius`"):
        oc.Regression(np.eye(2), [0, 1], loss=loss)


class OwnAbsolute(oc.PiecewiseLinearLoss):
    def lines(self, y):
        return [(1.0, -y), (-1.0, y)]


class OwnSquared(oc.SmoothLoss):
    def value(self, f, y):
        return (f - y) ** 2

    def slope(self, f, y):
        return 2 * (f - y)

    def curvature(self, f, y):
        return 2 + 0 * f


@pytest.mark.parametrize("cell", ["knapsack", "supply"])
@pytest.mark.parametrize(("own", "name"), [(OwnAbsolute, "absolute"), (OwnSquared, "squared")])
def test_a_users_loss_answers_every_question(own, name, cell):
    expected = cases.answers(cases.problem(cell, loss=name))
    for question, result in cases.answers(cases.problem(cell, loss=own())).items():
        assert result.status == "optimal"
        assert result.objective == pytest.approx(expected[question].objective, rel=1e-5)


def test_a_users_loss_with_a_wrong_slope_is_refused():
    class Wrong(OwnSquared):
        def slope(self, f, y):
            return f - y

    with pytest.raises(oc.DataError, match="`slope` is not its slope"):
        cases.problem("knapsack", loss=Wrong()).solve()
