"""The integer points of the ℓ₁ ball, and the half-spaces that cut it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import comb, floor, gcd, lcm


def ball_count(p: int, K: int) -> int:
    """|{k ∈ Zᵖ: ‖k‖₁ ≤ K}|, by the number i of entries that are not zero."""
    return sum(comb(p, i) * comb(K, i) << i for i in range(min(p, K) + 1))


@dataclass(frozen=True)
class Row:
    """weights·k ≤ limit, in whole numbers."""

    weights: tuple[int, ...]
    limit: int

    @staticmethod
    def of(weights: Sequence[Fraction], limit: Fraction) -> Row:
        """The row in lowest terms that keeps the same integer points."""
        scale = lcm(*(weight.denominator for weight in weights))
        whole = [weight.numerator * (scale // weight.denominator) for weight in weights]
        common = gcd(*whole) or 1
        return Row(tuple(weight // common for weight in whole), floor(limit * scale / common))

    @property
    def steepest(self) -> int:
        """On the ball, |weights·k| ≤ K·steepest."""
        return max(map(abs, self.weights), default=0)

    def relaxed(self, K: int, weights: Sequence[int], scale: Fraction) -> Row:
        """A row with `weights` ≈ scale·self.weights that keeps every point this one keeps.

        k has both signs, so no direction of rounding is safe: the limit takes up the error.
        """
        error = max(abs(new - scale * old) for new, old in zip(weights, self.weights, strict=True))
        return Row(tuple(weights), floor(scale * self.limit + K * error))
