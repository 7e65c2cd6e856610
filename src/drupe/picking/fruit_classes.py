"""What is known of each kind of fruit, by class name."""

from typing import Literal, NamedTuple

MIN_LENGTH_MM = 5.0
MAX_LENGTH_MM = 300.0


class FruitTraits(NamedTuple):
    """The geometry of one kind of fruit.

    Attributes:
        length_range_mm: The plausible lengths, from a fruitlet to the largest cultivar, with a margin for error.
        is_round: Whether it is nearly spherical.
        stalk_source: "detected" if it is cut by the bunch at a stalk in the image, "geometric" if its stalk is at the
            upper end of its major axis, or None.
    """

    length_range_mm: tuple[float, float] = MIN_LENGTH_MM, MAX_LENGTH_MM
    is_round: bool = False
    stalk_source: Literal["detected", "geometric"] | None = None


_DEFAULT_TRAITS = FruitTraits()
_TRAITS_BY_CLASS = {
    "apple": FruitTraits((12, 135), is_round=True),
    "cherry": FruitTraits((6, 45), is_round=True),
    "coffee": FruitTraits((5, 30)),
    "litchi": FruitTraits((10, 65), is_round=True, stalk_source="detected"),
    "mango": FruitTraits((20, 240), stalk_source="geometric"),
    "orange": FruitTraits((12, 150), is_round=True),
    "pear": FruitTraits((12, 180)),
    "tomato": FruitTraits((8, 160)),
}


def get_fruit_traits(class_name: str) -> FruitTraits:
    """Return the traits of a class. An unknown class gets the defaults."""
    return _TRAITS_BY_CLASS.get(class_name.lower().replace("lychee", "litchi"), _DEFAULT_TRAITS)
