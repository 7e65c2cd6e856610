"""The validation sets, and the bundled name that a user would give for each."""

from pathlib import Path

from drupe.datasets.dataset import LabeledImage
from drupe.datasets.reader import read_dataset
from drupe.evaluation.inference import select_evaluation_images

UNSEEN_SETS = ("litchi-orchard", "litchi-canopy", "orange-drone", "apple-trellis")  # never trained or calibrated on
SEEN_SETS = ("mango-tree", "mango-closeup", "apple", "cherry", "cherry-fruitlet", "pear", "coffee", "tomato")
NEGATIVE_SET = "litchi-fruitless"


def get_fruit_name(set_name: str) -> str:
    """Return the bundled model name for a validation set: "litchi" for "litchi-canopy"."""
    return set_name.partition("-")[0]


def read_validation_images(data_directory: Path, set_name: str) -> list[LabeledImage]:
    """Return the images that `drupe evaluate` scores, with all classes merged into one."""
    dataset = read_dataset(data_directory / set_name, unlabelled_is_empty=set_name == NEGATIVE_SET)
    return select_evaluation_images(dataset.merge_classes("fruit"))[1]
