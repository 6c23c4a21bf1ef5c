import numpy as np
import pandas as pd
import pytest

import pyomo_opcost as oc
from tests.learning.cases import choice, sample

COSTS = np.array([[0, 6, 64], [2, 0, 64], [13, 4, 0]])
PROBABILITY = [1 / 2, 1 / 4, 1 / 4]
NO_FEATURES = np.zeros((3, 0))


def test_one_sided_squared_loss_is_inconsistent():
    fit = oc.CostSensitiveClassifier(loss="one_sided_squared").fit(NO_FEATURES, COSTS, PROBABILITY)
    assert fit.predict_costs(NO_FEATURES)[0] == pytest.approx([13 / 3, 4, 48], rel=1e-8)
    assert fit.predict(NO_FEATURES).tolist() == [1, 1, 1]
    assert fit.score(NO_FEATURES, COSTS, PROBABILITY) == pytest.approx(-4)


def test_squared_loss_picks_the_right_class():
    fit = oc.CostSensitiveClassifier(loss="squared").fit(NO_FEATURES, COSTS, PROBABILITY)
    assert fit.predict_costs(NO_FEATURES)[0] == pytest.approx([15 / 4, 4, 48])
    assert fit.predict(NO_FEATURES).tolist() == [0, 0, 0]
    assert fit.score(NO_FEATURES, COSTS, PROBABILITY) == pytest.approx(-15 / 4)


def test_one_sided_absolute_loss_is_inconsistent():
    X, costs = np.zeros((2, 1)), [[0, 1], [10, 0]]  # the mean costs are 4 and 0.6
    fit = oc.CostSensitiveClassifier().fit(X, costs, [0.6, 0.4])
    assert fit.predict_costs(X)[0] == pytest.approx([0, 1], abs=1e-7)
    assert fit.predict(X).tolist() == [0, 0]


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("loss", ["one_sided", "spo+", "log"])
def test_it_is_the_regressor_for_choosing_one(loss, shared):
    case = choice()
    X, costs, _ = sample(case, shared=shared)
    special = oc.CostSensitiveClassifier(loss=loss, ridge=0.1).fit(X, costs)
    general = case.learner(loss=loss, ridge=0.1).fit(X, costs)
    assert special.objective_ == pytest.approx(general.objective_, rel=1e-6)
    worst = case.regrets(special.predict_costs(X), costs)
    chosen = costs[np.arange(len(X)), special.predict(X)] - costs.min(axis=1)
    assert special.regret(X, costs, per_instance=True).to_numpy() == pytest.approx(chosen)
    assert np.all(chosen <= worst)


def test_classes_are_the_labels_of_the_columns():
    X = pd.DataFrame({"size": [-2.0, -1, 1, 2]}, index=list("wxyz"))
    labels = pd.Series(["small", "small", "big", "big"], X.index)
    costs = 1 - pd.get_dummies(labels)
    fit = oc.CostSensitiveClassifier(ridge=0.01).fit(X, costs)
    assert fit.classes_.tolist() == ["big", "small"]
    assert fit.predict(X).tolist() == labels.tolist()
    assert fit.predict_costs(X).idxmin(axis=1).equals(labels)
    assert fit.regret(X, costs[["small", "big"]]) == 0
    with pytest.raises(oc.DataError, match="3 columns, but there are 2 classes"):
        fit.score(X, np.ones((4, 3)))


def test_class_labels_in_place_of_costs():
    with pytest.raises(oc.DataError, match="get_dummies"):
        oc.CostSensitiveClassifier().fit(np.eye(3), np.array([0, 1, 1]))
