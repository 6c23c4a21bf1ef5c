"""One problem, in the library's terms and in the references'."""

from functools import cached_property

import numpy as np

import pyomo_opcost as oc
from tests.conformance.enumeration import Enumeration
from tests.conformance.policies import POLICIES
from tests.conformance.training import LINKS, Training

SIDES = {"optimistic": 1, "pessimistic": -1}


class Case:
    """The predictions are dealt out to `params` Params, and those to `regressions` regressions."""

    def __init__(self, name, seed=0, *, link=None, sense=1, params=1, regressions=1, **training):
        rng = np.random.default_rng(seed)
        self.policy, self.link, self.sense = POLICIES[name](rng), link, sense
        self.params = max(params, regressions)
        self.trainings = [Training(seed + 100 * k, **training) for k in range(regressions)]
        self.enumeration = Enumeration(self.policy)
        first, count = self.trainings[0], self.policy.predictions
        self.X_new = rng.uniform(-1.2, 1.2, (count, first.size - first.intercept))
        owner = np.arange(count) % self.params % regressions
        rows = first.design(self.X_new)
        self.design = np.hstack([rows * (owner == k)[:, None] for k in range(regressions)])

    def declare(self, y_unit=1.0, cost_unit=1.0, x_units=1.0):
        m, step = self.policy.model(self.sense, y_unit, cost_unit, self.params), self.params
        regressions = [training.regression(y_unit, x_units) for training in self.trainings]
        predictions = [
            oc.Prediction(
                m.component(f"y{k}"),
                regressions[k % len(regressions)],
                self.X_new[k::step] * x_units,
                link=self.link,
            )
            for k in range(step)
        ]
        return oc.Problem(m, *predictions)

    @cached_property
    def problem(self):
        return self.declare()

    def theta(self, result):
        pairs = zip(self.trainings, result.fits, strict=True)
        return np.concatenate([training.theta(fit) for training, fit in pairs])

    def loss(self, thetas, tolerance=0.0, margin=False):
        pairs = zip(self.trainings, np.hsplit(thetas, len(self.trainings)), strict=True)
        return sum(training.total(part, tolerance, margin) for training, part in pairs)

    def predictions(self, thetas):
        return LINKS[self.link](thetas @ self.design.T)

    def value(self, thetas, tolerance=1e-10):
        """V as a cost."""
        return self.enumeration.value(self.predictions(thetas), tolerance)
