"""Allometric models of a fruit's mass."""

from typing import NamedTuple


class MassModel(NamedTuple):
    """Grams = coefficient * length^length_exponent * width^width_exponent, with sizes in centimeters."""

    coefficient: float
    length_exponent: float = 1.0
    width_exponent: float = 2.0

    def estimate_mass_g(self, length_mm: float, width_mm: float) -> float:
        """Return the mass in grams of a fruit whose sizes are given in millimeters."""
        return self.coefficient * (length_mm / 10) ** self.length_exponent * (width_mm / 10) ** self.width_exponent


# Amaral and Walsh 2023 (doi:10.3390/horticulturae9010054) use length * width * thickness; here, thickness = width.
DEFAULT_MASS_MODELS = {"mango": MassModel(0.5472)}
