"""The estimator for choosing one of K classes."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from pyomo_opcost.learning.base import DecisionEstimator
from pyomo_opcost.learning.task import Task


class CostSensitiveClassifier(ClassifierMixin, DecisionEstimator):  # type: ignore[misc]
    """Chooses the class of least estimated cost. `costs` has a column for each class.

    It is `DecisionRegressor` for the policy "choose one of K", with the same arguments and
    fitted attributes.
    """

    score = DecisionEstimator.score  # not the mixin's accuracy

    def __init__(
        self,
        *,
        loss: str = "one_sided",
        p: float | None = None,
        ridge: float = 0.0,
        lasso: float = 0.0,
        fit_intercept: bool = True,
        time_limit: float | None = None,
    ) -> None:
        self.loss, self.p, self.ridge, self.lasso = loss, p, ridge, lasso
        self.fit_intercept, self.time_limit = fit_intercept, time_limit

    @property
    def classes_(self) -> Any:
        """The labels of the columns of `costs`, or their positions."""
        return np.asarray(self._task.labels)

    def predict(self, X: Any) -> Any:
        """The class for each row. Of tied classes, the first."""
        choice = self._estimates(X)[1].argmin(axis=1)
        return self.classes_[choice]

    def predict_costs(self, X: Any) -> Any:
        """The estimates, a column for each class. A DataFrame if X is one."""
        return self._labelled_estimates(X)

    def _read_task(self, costs: Any) -> Task:
        return Task.choice(costs)
