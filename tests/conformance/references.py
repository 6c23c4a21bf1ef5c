"""The optimum of each question, by means that share no code with the library."""

from dataclasses import dataclass
from itertools import pairwise, product

import cvxpy as cp
import numpy as np
from scipy import optimize

from tests.conformance.enumeration import extended
from tests.conformance.training import LOSSES

INF = np.inf


@dataclass(frozen=True)
class Question:
    """min loss_weight·loss + weight·side·V  s.t.  loss ≤ max_loss and side·V ≤ max_value."""

    side: int
    loss_weight: float = 1.0
    weight: float = 0.0
    max_loss: float = INF
    max_value: float = INF

    def score(self, loss, value):
        return self.loss_weight * loss + self.weight * self.side * value


def optimum(case, question):
    """The least score, or ∞ if no model is allowed. From a grid it is an upper bound."""
    return (by_enumeration if is_enumerable(case) else by_grid)(case, question)


def is_enumerable(case):
    policy = case.enumeration
    return (
        case.link is None
        and LOSSES[case.trainings[0].loss].convex
        and not (policy.in_matrix or (policy.in_objective and policy.in_sides))
        and policy.whole in (0, policy.size)
    )


def by_enumeration(case, question):
    """One convex solve for each branch."""
    policy, branches = case.enumeration, _branches(case.enumeration, question.side)
    theta, top = cp.Variable(case.design.shape[1]), cp.Variable()
    loss, limits = _convex_loss(case, theta)
    v = cp.hstack([case.design @ theta, 1.0])
    pieces, walls = (cp.Parameter(part.shape) for part in branches[0])
    limits += [pieces @ v <= top, walls @ v >= 0]
    if not policy.whole:  # V is finite where both the LP and its dual are feasible
        matrix = policy.rows[:, :-1, -1]
        limits.append(matrix @ cp.Variable(policy.size) + policy.rows[:, -1] @ v >= 0)
        limits.append(cp.Variable(len(matrix), nonneg=True) @ matrix == policy.cost[:-1] @ v)
    limits += [loss <= question.max_loss] if question.max_loss < INF else []
    limits += [top <= question.max_value] if question.max_value < INF else []
    score = question.weight * top + (loss if question.loss_weight else 0)
    problem, best = cp.Problem(cp.Minimize(score), limits), INF
    for pieces.value, walls.value in branches:
        best = min(best, problem.solve(cp.CLARABEL))
    return best


def _branches(policy, side):
    """(pieces, walls): side·V is the least, where walls·v ≥ 0, of the greatest piece·v."""
    none = np.eye(policy.cost.shape[1])[-1:]
    if policy.has_steps:
        return _steps(policy, side)
    pieces = side * (policy.dual_pieces if policy.in_sides else policy.vertices @ policy.cost)
    if (side > 0) == policy.in_sides:
        return [(pieces, none)]
    return [(piece[None], none) for piece in pieces]


def _steps(policy, side):
    """V is constant on each box between the levels that whole policies give the predicted rows."""
    rows, u = policy.rows[policy.rows[:, -1, :-1].any(axis=1)], policy.vertices
    levels, last = u @ rows[:, :, -1].T, np.eye(policy.cost.shape[1])[-1]
    needs = -rows[:, -1] * (1 - last)
    edges = [pairwise([-1e2, *np.unique(level[level < 6])]) for level in levels.T]
    branches = []
    for box in product(*edges):
        low, high = np.transpose(box)
        value = (u @ policy.cost[:, -1])[(levels >= high).all(axis=1)].min(initial=INF)
        walls = np.vstack([needs - np.outer(low, last), np.outer(high, last) - needs])
        branches += [(side * value * last[None], walls)] if value < INF else []
    return branches


def _convex_loss(case, theta):
    size = case.trainings[0].size
    parts = [t.convex(theta[k * size : (k + 1) * size]) for k, t in enumerate(case.trainings)]
    return sum(loss for loss, _ in parts), [ball for _, balls in parts for ball in balls]


def best_fit(case):
    """θ and its loss."""
    if not LOSSES[case.trainings[0].loss].convex:
        return _zoom(lambda thetas: case.loss(thetas, margin=True))
    theta = cp.Variable(case.design.shape[1])
    loss, balls = _convex_loss(case, theta)
    least = cp.Problem(cp.Minimize(loss), balls).solve(cp.CLARABEL)
    return theta.value, least


def by_grid(case, question):
    def score(thetas):
        loss, scores = case.loss(thetas, margin=True), np.full(len(thetas), INF)
        good = np.flatnonzero((loss <= question.max_loss) & (loss < INF))
        if good.size:
            value = case.value(thetas[good])
            allowed = (value < INF) & (question.side * value <= question.max_value)
            scores[good[allowed]] = question.score(loss[good[allowed]], value[allowed])
        return scores

    return _zoom(score)[1]


def _zoom(score, reach=3.0):
    """The best of a grid in the plane, refined around several of its best points."""

    def square(count):
        return np.array(list(product(np.linspace(-1, 1, count), repeat=2)))

    coarse, fine = reach * square(61), square(11)
    centres = coarse[np.argsort(score(coarse))[[0, 1, 3, 8, 20]]]
    for width in reach / 15 * 0.5 ** np.arange(18):
        points = centres[:, None] + width * fine
        scores = score(points.reshape(-1, 2)).reshape(len(centres), -1)
        centres = points[np.arange(len(centres)), scores.argmin(axis=1)]
    return centres[scores.min(axis=1).argmin()], scores.min()


def far_score(case, question, distance=1e4):
    """The least score, over `distance`, far out along rays in the plane. Negative is unbounded."""
    training, policy = case.trainings[0], case.enumeration
    angles = np.linspace(0, 2 * np.pi, 72, endpoint=False)
    thetas = distance * np.column_stack([np.cos(angles), np.sin(angles)])
    if training.radius or training.ridge:  # only the intercept can run away
        thetas = np.array([[0.0, distance], [0.0, -distance]])
    with np.errstate(over="ignore"):
        losses = case.loss(thetas)
    best = INF
    for loss, v in zip(losses, extended(case.predictions(thetas)), strict=True):
        rows, cost = policy.rows @ v, policy.cost @ v
        whole = np.arange(policy.size) < policy.whole
        found = optimize.milp(
            cost[:-1], constraints=(rows[:, :-1], -rows[:, -1], INF), integrality=whole
        )
        if found.x is not None:
            best = min(best, question.score(loss, found.fun + cost[-1]))
    return best / distance


def good_models(case, max_loss):
    """Models all round the edge of a convex good set in the plane, and a few inside."""
    centre = best_fit(case)[0]
    # Step off the ball, so that every ray starts inside.
    centre = centre * (1 - 1e-2) if case.trainings[0].radius else centre
    angles = np.linspace(0, 2 * np.pi, 3000, endpoint=False)
    rays, length = np.column_stack([np.cos(angles), np.sin(angles)]), np.zeros((len(angles), 1))
    for step in 8 * 0.5 ** np.arange(30):
        length[case.loss(centre + (length + step) * rays) <= max_loss] += step
    inner = [share * (length * rays)[::30] for share in np.linspace(0, 0.9, 10)]
    return centre + np.vstack([length * rays, *inner])


def robust_value(case, models):
    """The least worst cost of a policy that is feasible under each of these models, or ∞."""
    policy, v = case.enumeration, extended(case.predictions(models))
    rows = np.unique(np.einsum("ijk,nk->nij", policy.rows, v).reshape(-1, policy.size + 1), axis=0)
    rows = np.vstack([rows, -v @ policy.cost.T])
    worst = np.arange(len(rows)) >= len(rows) - len(v)
    matrix, active = np.column_stack([rows[:, :-1], worst]), [len(rows) - 1]
    while True:  # only the rows that matter, since there are thousands
        found = optimize.milp(
            np.eye(policy.size + 1)[-1],
            constraints=(matrix[active], -rows[active, -1], INF),
            integrality=np.arange(policy.size + 1) < policy.whole,
            bounds=(-1e3, 1e3),
            options={"mip_rel_gap": 1e-9},
        )
        if found.x is None:
            return INF
        slack = matrix @ found.x + rows[:, -1]
        if slack.min() >= -2e-6:
            return found.fun
        active.append(slack.argmin())
