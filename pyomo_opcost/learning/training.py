"""Chooses the training method for a loss, and says how well its answer is proved."""

from __future__ import annotations

import numpy as np

from pyomo_opcost.arrays import Array
from pyomo_opcost.certificate import Bound, Certificate, Status
from pyomo_opcost.errors import warn
from pyomo_opcost.learning.instances import Instances
from pyomo_opcost.learning.separable import train_separable
from pyomo_opcost.learning.specification import REL_GAP, Family, Specification, Trained
from pyomo_opcost.learning.spo import SpoTraining
from pyomo_opcost.search.verify import checked_value
from pyomo_opcost.solvers import Settings

_CERTAIN = 1e-9


def counted(X: Array, past: Instances) -> tuple[Array, Instances]:
    """Without the instances of weight zero, which must not even keep a policy bounded."""
    rows = np.flatnonzero(past.weights)
    return (X, past) if len(rows) == len(X) else (X[rows], past.take(rows))


def train(
    spec: Specification, X: Array, past: Instances, settings: Settings
) -> tuple[Trained, Status]:
    X, past = counted(X, past)
    if spec.family is Family.SPO_PLUS:
        model = SpoTraining(spec, X, past, settings).run()
    else:
        model = train_separable(spec, X, past, settings)
    unpenalised = model.logistic and not (spec.ridge or spec.lasso)
    if unpenalised and np.abs(model.predict(X) - 0.5).max() > 0.5 - _CERTAIN:
        warn(
            "Some fitted probabilities are 0 or 1. If the features separate the outcomes, the log "
            "loss keeps falling as the coefficients grow, and their size means nothing. Add ridge."
        )
    return model, proof_status(model, settings)


def proof_status(model: Trained, settings: Settings) -> Status:
    certificate = Certificate[None]()
    certificate.add(checked_value(model.objective, model.yardstick))
    certificate.add(Bound(model.objective - abs(model.objective - model.bound), "training"))
    verdict = certificate.verdict(REL_GAP, settings.expired)
    if verdict.cause is not None:
        cause = "the time limit" if settings.expired else "the limit of floating-point accuracy"
        warn(
            f"Training stopped at {cause}, with a gap of {model.gap:.2g} between its loss and its "
            "bound."
        )
    return verdict.status
