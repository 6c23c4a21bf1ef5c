"""Searches the plane of models by brute force. It shares no code with the library.

Every model that it finds is a witness: one that beats a claimed bound refutes it.
"""

from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import optimize

from tests.campaign.problems import INF, with_ones

FAR = 1e6


def circle(angles):
    return np.column_stack([np.cos(angles), np.sin(angles)])


def descend(score, cloud, rng, starts=3, rounds=22):
    """The best model of a cloud, refined by drawing again around the best few of each start."""
    scores, found = score(cloud), []
    order = np.argsort(scores)
    for start in cloud[order[[0, 5, 40][:starts]]]:
        near = cloud[np.argsort(np.linalg.norm(cloud - start, axis=1))[:16]]
        found.append(np.vstack([start, near[1::2][:7]]))
    elite = np.array(found)
    values = score(elite.reshape(-1, 2)).reshape(starts, -1)
    for _ in range(rounds):
        spread = elite - elite[:, :1]
        drawn = elite[:, :1] + 0.6 * rng.normal(size=(starts, 40, elite.shape[1])) @ spread
        points = np.concatenate([elite, drawn], axis=1)
        values = np.hstack([values, score(drawn.reshape(-1, 2)).reshape(starts, -1)])
        best = np.argsort(values, axis=1, kind="stable")[:, :8]
        elite, values = (
            np.take_along_axis(points, best[:, :, None], 1),
            np.take_along_axis(values, best, 1),
        )
    return elite[values[:, 0].argmin(), 0], values.min()


class Oracle:
    def __init__(self, problem):
        self.problem, self.loss, self.rng = (
            problem,
            problem.training.total,
            np.random.default_rng(0),
        )
        self.convex = problem.training.loss != "ramp"
        grid = np.stack(np.meshgrid(*[np.linspace(-6, 6, 49)] * 2), -1).reshape(-1, 2)
        self.best_fit = np.zeros(2)
        self.consider(descend(self.loss, np.vstack([grid, self.corners]), self.rng, rounds=90)[0])

    def consider(self, theta):
        """Take this model for the best fit, if it is better."""
        if self.loss(theta[None])[0] <= self.loss(self.best_fit[None])[0]:
            self.best_fit = theta
        self.least = self.loss(self.best_fit[None])[0]

    @cached_property
    def corners(self):
        """Where two kinks of the loss meet."""
        training = self.problem.training
        shifts = (
            (-1, 1)
            if training.loss == "huber"
            else (0, -2 * training.y)
            if not self.convex
            else (0,)
        )
        lines = [(x, t) for s in shifts for x, t in zip(training.X, training.y + s, strict=True)]
        lines += [(axis, 0.0) for axis in np.eye(2)]
        pairs = [(np.array([a, b]), [s, t]) for (a, s), (b, t) in combinations(lines, 2)]
        return np.array(
            [np.linalg.solve(*pair) for pair in pairs if abs(np.linalg.det(pair[0])) > 0.1]
        )

    @property
    def angles(self):
        """All round, and along each direction in which an f, or a row's side, stays as it is."""
        problem = self.problem
        sides = problem.policy.rows[:, -1, :2] @ problem.X_new
        rows = np.vstack([problem.training.X, problem.X_new, sides, np.eye(2)])
        along = np.arctan2(rows[:, 0], -rows[:, 1])
        angles = np.concatenate(
            [np.linspace(0, 2 * np.pi, 96, endpoint=False), along, along + np.pi]
        )
        return np.unique(angles % (2 * np.pi))

    def everywhere(self):
        """Rings around the best fit, out to `FAR`."""
        radii = np.concatenate([np.geomspace(0.01, 20, 14), [100, 1e3, FAR]])
        rings = self.best_fit * (1 - 1e-8) + radii[:, None, None] * circle(self.angles)
        return np.vstack([self.best_fit, self.corners, *rings])

    def far_off(self):
        """A fine ring at `FAR`, and fine lines across each direction in which a row stays put."""
        problem = self.problem
        rows = np.vstack([problem.policy.rows[:, -1, :2] @ problem.X_new, problem.X_new, np.eye(2)])
        across = circle(np.unique(np.arctan2(*rows[rows.any(axis=1)].T[::-1])))
        ends = np.multiply.outer([-FAR, FAR], across @ [[0, 1], [-1, 0]])
        lines = ends[:, None] + np.multiply.outer(np.linspace(-20, 20, 1601), across)
        ring = FAR * circle(np.linspace(0, 2 * np.pi, 3600))
        return self.best_fit + np.vstack([ring, lines.reshape(-1, 2)])

    def edge(self, slack):
        """The rim of a convex set of good models, traced most finely where it bends."""
        level, centre = self.least + slack + 1e-13, self.best_fit
        if slack and self.problem.training.radius:  # off the ball, so that every ray starts inside
            inner = centre * (1 - 0.5 ** np.arange(1, 30))[:, None]
            centre = inner[np.argmax(self.loss(inner) <= self.least + slack / 2)]

        def reach(angles):
            rays, length = circle(angles), np.zeros((len(angles), 1))
            for step in 512 * 0.5 ** np.arange(38):
                length[self.loss(centre + (length + step) * rays) <= level] += step
            return centre + length * rays

        angles = self.angles
        rim = reach(angles)
        for _ in range(9 if slack else 0):
            before, after = rim - np.roll(rim, 1, 0), np.roll(rim, -1, 0) - rim
            bends = abs(before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0])
            worst = np.argsort(-(bends + np.roll(bends, -1)))[:120]
            new = (angles + np.diff(angles, append=2 * np.pi) / 2)[worst]
            order = np.argsort(angles := np.append(angles, new))
            angles, rim = angles[order], np.vstack([rim, reach(new)])[order]
        return rim

    def on_the_ball(self, slack, rim):
        """The corners at which the ball meets the level, which rays from inside can miss."""
        training = self.problem.training
        radius = (training.radius or 0) * (1 - 1e-15)
        for sign in (-1, 1) if radius else ():
            along = np.linspace(0, np.pi, 500) * sign
            if training.intercept:
                along = np.linspace(rim[:, 1].min() - 1, rim[:, 1].max() + 1, 500)
            for _ in range(4):
                points = radius * circle(along)
                if training.intercept:
                    points = np.column_stack([np.full(len(along), sign * radius), along])
                good = self.loss(points) <= self.least + slack
                turns = np.flatnonzero(good[1:] != good[:-1])
                yield points[np.append(turns, turns + 1)]
                turns = np.union1d(turns[:4], turns[-4:])  # rounding makes many where it is flat
                along = np.linspace(along[turns], along[turns + 1], 200).T.ravel()

    def good_models(self, slack):
        cloud = np.vstack([self.best_fit, self.corners])
        if self.convex:
            rim = self.edge(slack)
            inside = self.best_fit + np.linspace(0.1, 0.9, 5)[:, None, None] * (
                rim[::12] - self.best_fit
            )
            cloud = np.vstack([cloud, rim, *inside, *self.on_the_ball(slack, rim)])
        else:
            cloud = np.vstack(
                [cloud, self.problem.training.radius * self.rng.uniform(-1, 1, (2000, 2))]
            )
        if not slack:  # these only tie with the best fit by rounding, which a steep link magnifies
            cloud[abs(cloud - self.best_fit).max(axis=1) < 1e-6] = self.best_fit
        return cloud[self.loss(cloud) <= self.least + slack + 1e-13]

    def signed_value(self, theta, side, total=False):
        """side·V, erring against the witness where V jumps. It is ∞ where there is no policy."""
        strict = self.problem.value(theta)
        if side > 0:
            return strict
        lenient = strict if self.problem.place == "objective" else self.problem.value(theta, 1e-3)
        # A loosened LP is a little cheaper, which is no jump.
        value = (
            np.where(lenient < strict - 0.1, lenient, strict)
            if self.problem.policy.whole
            else strict
        )
        return np.where(strict < INF, -value, np.where(total & (lenient == INF), -INF, INF))

    def least_score(self, side, weight, cap=INF, cloud=None):
        """min rise + weight·side·V with side·V ≤ cap, and the model that gives it."""

        def score(theta):
            value, rise = self.signed_value(theta, side), self.loss(theta) - self.least
            usable = (value <= cap) & (value < INF)
            return np.where(usable, rise + weight * np.where(usable, value, 0), INF)

        return descend(score, self.everywhere() if cloud is None else cloud, self.rng)

    def end(self, side, slack, cloud):
        """min side·V over the good models. It is −∞ if one of them clearly has no policy."""

        def score(theta):
            good = self.loss(theta) <= self.least + slack + 1e-13
            return np.where(good, self.signed_value(theta, side, total=True), INF)

        if len(cloud) < 50 or not slack:
            return score(cloud).min()
        return descend(score, cloud, self.rng, rounds=10)[1]

    def robust_value(self, cloud):
        """The least worst cost of a policy that is feasible under each of these models, or ∞."""
        policy, v = self.problem.policy, with_ones(self.problem.predictions(cloud))
        rows = np.einsum("ijk,nk->inj", policy.sides, v)
        rows = np.concatenate([rows, -(v @ policy.cost.T)[None]])
        worst = np.broadcast_to(
            (np.arange(len(rows)) == len(rows) - 1)[:, None, None], (*rows.shape[:2], 1)
        )
        matrix, each = np.concatenate([rows[..., :-1], worst], axis=2), np.arange(len(rows))
        active = [np.zeros(len(rows), int)]
        for _ in range(60):  # only the models that matter
            chosen = np.tile(each, len(active)), np.concatenate(active)
            found = optimize.milp(
                np.eye(policy.size + 1)[-1],
                constraints=(matrix[chosen], -rows[chosen][:, -1], INF),
                integrality=np.arange(policy.size + 1) < policy.whole,
                bounds=(-1e7, 1e7),
                options={"mip_rel_gap": 1e-9},
            )
            if found.x is None:
                return INF
            slack = matrix @ found.x + rows[..., -1]
            if slack.min() >= -2e-6:
                break
            active.append(slack.argmin(axis=1))
        return found.fun
