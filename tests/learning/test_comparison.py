import numpy as np
import pytest
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_predict

import pyomo_opcost as oc
from tests.learning.cases import choice, covering, knapsack, sample


@pytest.mark.parametrize("shared", [False, True])
def test_regrets_are_those_of_held_out_predictions(shared):
    case = knapsack()
    X, costs, _ = sample(case, shared=shared)
    table = oc.compare_losses(
        case.learner(), X, costs, losses=["squared", "one_sided"], ridge=[0, 5], cv=3
    )
    assert len(table) == 4
    assert table["regret"].is_monotonic_increasing
    each, best = [], np.abs(case.values(costs).min(axis=1)).sum()
    for row in table.itertuples():
        learner = case.learner(loss=row.loss, ridge=row.ridge)
        each.append(case.regrets(cross_val_predict(learner, X, costs, cv=KFold(3)), costs))
        assert row.regret == pytest.approx(each[-1].sum() / best)
        assert row.std_error == pytest.approx(np.std(each[-1] - each[0]) * len(X) ** 0.5 / best)


def test_it_exposes_an_inconsistent_loss():
    costs = np.tile([[0, 1]] * 3 + [[10, 0]] * 2, (10, 1))
    table = oc.compare_losses(
        oc.CostSensitiveClassifier(), np.zeros((50, 0)), costs, worst_ties=True
    )
    regret = table.set_index("loss")["regret"]
    assert regret["squared"] == pytest.approx(0.6)
    assert regret["one_sided"] == pytest.approx(4)


def test_the_default_is_every_loss_that_applies():
    X, costs, weights = sample(choice())
    options = {"cv": TimeSeriesSplit(2), "sample_weight": weights}
    assert len(oc.compare_losses(choice().learner(), X, costs, **options)) == 6
    table = oc.compare_losses(covering().learner(), X, costs + 5, **options)
    assert set(table["loss"]) == {"squared", "absolute", "spo+"}


@pytest.mark.parametrize(
    ("options", "message"),
    [({"cv": 31}, "cannot split"), ({"losses": []}, "at least one"), ({"losses": "l1"}, "no loss")],
)
def test_bad_arguments(options, message):
    X, costs, _ = sample(choice())
    with pytest.raises(oc.DataError, match=message):
        oc.compare_losses(oc.CostSensitiveClassifier(), X, costs, **options)
