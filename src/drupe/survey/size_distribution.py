"""A block's distribution of fruit sizes, and the fruit, kilograms and cartons in each grade."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from drupe.boxes.detections import FloatArray
from drupe.errors import DrupeError
from drupe.survey.estimators import estimate_cluster_ratio, estimate_fraction
from drupe.survey.grades import Grade, SizeUnit
from drupe.survey.size_samples import SizedFruit
from drupe.survey.uncertainty import ErrorSource, Estimate, Proportion

MIN_SIZED_FRUIT = 2
PERCENTILES = (5, 25, 50, 75, 95)

_MIN_CLUSTER_COUNT = 3  # with fewer trees or frames, the fruit are taken as independent
_HISTOGRAM_BINS = 12


@dataclass(frozen=True)
class GradeEstimate:
    """A grade's part of a block's crop. An estimate that the data cannot give is None."""

    grade: Grade
    fraction: Proportion  # of the number of fruit
    fruit: Estimate | None
    kilograms: Estimate | None
    cartons: Estimate | None


@dataclass(frozen=True)
class SizeDistribution:
    """The sizes of a block's sampled fruit, scaled by their expected growth."""

    unit: SizeUnit
    values: FloatArray = field(repr=False, compare=False)
    mean: Estimate
    is_clustered: bool  # whether the intervals allow for differences between trees
    grades: list[GradeEstimate]

    def compute_histogram(self) -> tuple[list[int], list[float]]:
        """Return the number of sampled fruit in each bin, and the bins' edges."""
        counts, edges = np.histogram(self.values, min(_HISTOGRAM_BINS, len(self.values)))
        return counts.tolist(), edges.tolist()


class SizeSample:
    """The measured fruit of one block.

    Args:
        fruits: At least `MIN_SIZED_FRUIT` fruit.
        name: Identifies the sample in errors and messages. Blocks that share it share its error.
    """

    def __init__(self, fruits: Sequence[SizedFruit], name: str) -> None:
        self.name, self.date = name, fruits[0].date
        self._diameters_mm, self._grams = np.array([(fruit.diameter_mm, fruit.grams) for fruit in fruits], float).T
        cluster_indices = {key: index for index, key in enumerate(dict.fromkeys(fruit.cluster for fruit in fruits))}
        self._is_clustered = len(cluster_indices) >= _MIN_CLUSTER_COUNT and None not in cluster_indices
        indices = [cluster_indices[fruit.cluster] for fruit in fruits] if self._is_clustered else range(len(fruits))
        self._cluster_indices = np.array(indices)

    def estimate_mean_grams(self) -> Estimate | None:
        """Return the mean weight, or None if too few fruit were weighed."""
        return self._estimate_mean(self._grams, "weight") if np.isfinite(self._grams).sum() >= MIN_SIZED_FRUIT else None

    def estimate_distribution(
        self,
        grades: Sequence[Grade],
        mass_growth: Estimate,
        mean_grams: Estimate | None,
        totals: tuple[Estimate | None, Estimate | None],
        carton_kg: float | None,
    ) -> SizeDistribution:
        """Divide a block's crop among `grades`.

        Args:
            grades: The block's grades, which may be empty.
            mass_growth: The ratio of a fruit's mass at harvest to that at measurement. Diameters grow by its cube root.
            mean_grams: The mean weight at harvest. It converts diameters to weights, for grades in grams.
            totals: The block's fruit and kilograms at harvest.
            carton_kg: The net weight of a carton.

        Raises:
            DrupeError: If the sample cannot give the measure of `grades`.
        """
        counts = {"mm": np.isfinite(self._diameters_mm).sum(), "g": np.isfinite(self._grams).sum()}
        unit: SizeUnit = grades[0].unit if grades else "mm" if counts["mm"] >= counts["g"] else "g"
        if unit == "mm" and counts["mm"] >= MIN_SIZED_FRUIT:
            root = mass_growth.value ** (1 / 3)
            sizes, scale = self._diameters_mm, Estimate(root, (mass_growth * (root / mass_growth.value / 3)).errors)
        elif unit == "g" and counts["g"] >= max(counts["mm"] * bool(mean_grams), MIN_SIZED_FRUIT):
            sizes, scale = self._grams, mass_growth
        elif unit == "g" and mean_grams and counts["mm"] >= MIN_SIZED_FRUIT:
            sizes, scale = self._diameters_mm**3 / np.nanmean(self._diameters_mm**3), mean_grams
        else:
            needed = "diameter_mm" if unit == "mm" else "fruit_grams, or diameter_mm and a mean fruit weight"
            raise DrupeError(f"{self.name}: grades in {unit} need the sizes' {needed}")
        has_size = np.isfinite(sizes)
        relative_masses = self._grams if np.isfinite(self._grams[has_size]).all() else self._diameters_mm**3
        fruit, kilograms = totals
        grade_estimates = []
        for grade in grades:
            fraction = self._estimate_grade_fraction(grade, sizes, scale, np.ones(len(sizes)))
            grade_kg = kilograms and kilograms * self._estimate_grade_fraction(grade, sizes, scale, relative_masses)
            cartons = grade_kg * (1 / carton_kg) if grade_kg and carton_kg else None
            grade_estimates.append(GradeEstimate(grade, fraction, fruit and fruit * fraction, grade_kg, cartons))
        mean = self._estimate_mean(sizes, "weight" if sizes is self._grams else "sizes") * scale
        return SizeDistribution(unit, sizes[has_size] * scale.value, mean, self._is_clustered, grade_estimates)

    def _estimate_mean(self, values: FloatArray, cause: Literal["weight", "sizes"]) -> Estimate:
        sum_by_cluster, has_value = self._create_cluster_sum(values), np.isfinite(values)
        counts = sum_by_cluster(has_value.astype(float))
        if len(counts) < 2:  # only one tree's fruit have this measure
            return estimate_cluster_ratio(
                values[has_value], np.ones(has_value.sum()), ErrorSource(cause, self.name, has_value.sum() - 1)
            )
        return estimate_cluster_ratio(sum_by_cluster(values), counts, ErrorSource(cause, self.name, len(counts) - 1))

    def _estimate_grade_fraction(
        self, grade: Grade, sizes: FloatArray, scale: Estimate, weights: FloatArray
    ) -> Proportion:
        """The `weights`-weighted fraction in `grade`, with the sampling error and that of the growth `scale`."""
        sum_by_cluster = self._create_cluster_sum(sizes)
        totals = sum_by_cluster(weights)

        def sum_grade(size_scale: float) -> FloatArray:
            scaled_sizes = (sizes * size_scale).round(9)
            return sum_by_cluster(
                weights * ((scaled_sizes >= grade.minimum) & (scaled_sizes < (grade.maximum or np.inf)))
            )

        source = ErrorSource("sizes", f"{self.name}, grade {grade.minimum}", max(len(totals) - 1, 1))
        fraction = estimate_fraction(sum_grade(scale.value), totals, np.isfinite(sizes).sum(), source)
        if weights is self._grams:
            # A sample that is heavy by chance also has too much in the large grades, so the two errors are correlated.
            counts = sum_by_cluster(np.ones(len(sizes)))
            weight_residuals = totals - counts * totals.sum() / counts.sum()
            grade_residuals = sum_grade(scale.value) - fraction.value * totals
            norm = np.linalg.norm(weight_residuals) * np.linalg.norm(grade_residuals)
            correlation = float(np.clip(weight_residuals @ grade_residuals / norm, -1, 1)) if norm else 0.0
            error, weight_source = fraction.errors[source], source._replace(cause="weight", sample_name=self.name)
            errors = {weight_source: correlation * error, source: (1 - correlation**2) ** 0.5 * error}
            fraction = Proportion(fraction.value, errors)
        if not scale.variance:
            return fraction
        # The fraction is not linear in the scale, so the error is its largest change over the scale's interval.
        half_width = scale.compute_half_width()
        changes = [
            sum_grade(max(scale.value + step * half_width, 1e-9)).sum() / totals.sum() - fraction.value
            for step in (-1, -0.5, 0.5, 1)
        ]
        slope = float(max(map(abs, changes))) / half_width
        errors = {
            scale_source._replace(sample_name=f"{scale_source.sample_name}, grade {grade.minimum}"): error * slope
            for scale_source, error in scale.errors.items()
        }
        return fraction + Proportion(0, errors)

    def _create_cluster_sum(self, values: FloatArray) -> Callable[[FloatArray], FloatArray]:
        """Return a function that sums an array by cluster, over the fruit whose `values` are not NaN."""
        has_value = np.isfinite(values)
        indices = np.unique(self._cluster_indices[has_value], return_inverse=True)[1]
        return lambda terms: np.asarray(np.bincount(indices, terms[has_value]), float)
