"""Linear error propagation that tracks each error's source, so that shared errors are summed as correlated."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, Self

from drupe.survey.student_t import compute_t_quantile

ErrorCause = Literal["trees", "factor", "weight", "sizes", "growth"]


class ErrorSource(NamedTuple):
    """An error that is independent of all others. Equal sources are the same error."""

    cause: ErrorCause
    sample_name: str
    degrees_of_freedom: float  # of its variance estimate


@dataclass(frozen=True)
class Estimate:
    """A point estimate, with its signed standard error from each source."""

    BOUNDS: ClassVar[tuple[float, float]] = 0.0, math.inf  # of its interval

    value: float
    errors: dict[ErrorSource, float] = field(default_factory=dict)

    def __add__(self, other: "Estimate") -> Self:
        errors = self.errors | {source: self.errors.get(source, 0) + error for source, error in other.errors.items()}
        return type(self)(self.value + other.value, errors)

    def __mul__(self, other: "Estimate | float") -> Self:
        """The errors of a product of two estimates follow the delta method."""
        if isinstance(other, Estimate):
            linearized = self * other.value + other * self.value
            return type(self)(self.value * other.value, linearized.errors)
        return type(self)(self.value * other, {source: error * other for source, error in self.errors.items()})

    def invert(self) -> Self:
        """Return the reciprocal, with errors by the delta method."""
        return self * self.value**-2 * -1 + type(self)(2 / self.value)

    @property
    def variance(self) -> float:
        return sum(error**2 for error in self.errors.values())

    def compute_half_width(self, confidence: float = 0.95) -> float:
        """Return the interval's half-width, from Student's t with Satterthwaite's degrees of freedom."""
        if not (variance := self.variance):
            return 0.0
        inverse_degrees = sum(
            (error**2 / variance) ** 2 / source.degrees_of_freedom for source, error in self.errors.items()
        )
        return compute_t_quantile((1 + confidence) / 2, 1 / max(inverse_degrees, 1e-9)) * float(variance) ** 0.5

    def widen(self, half_width: float) -> Self:
        """Return a copy whose errors, which must not all be zero, are scaled to this 95 % `half_width`."""
        return type(self)(self.value, (self * (half_width / self.compute_half_width())).errors)

    def interval(self) -> tuple[float, float]:
        """Return the 95 % confidence interval, clipped to `BOUNDS`."""
        half_width = self.compute_half_width()
        return max(self.value - half_width, self.BOUNDS[0]), min(self.value + half_width, self.BOUNDS[1])

    def compute_variance_fractions(self) -> dict[ErrorCause, float]:
        """Return each cause's fraction of the variance, in descending order."""
        fractions: dict[ErrorCause, float] = defaultdict(float)
        for source, error in self.errors.items():
            if error:
                fractions[source.cause] += error**2 / self.variance
        return dict(sorted(fractions.items(), key=lambda item: -item[1]))

    def to_dict(self) -> dict[str, float]:
        low, high = self.interval()
        return {"estimate": float(self.value), "low": float(low), "high": float(high)}


class Difference(Estimate):
    """An estimate that may be negative."""

    BOUNDS = -math.inf, math.inf


class Proportion(Estimate):
    """An estimate from 0 to 1."""

    BOUNDS = 0.0, 1.0
