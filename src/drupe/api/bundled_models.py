"""The list of bundled models, as `drupe models` prints it."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any

from drupe.detection.model_card import (
    BUNDLED_DIRECTORY,
    BUNDLED_FRUITS,
    CARD_FILE,
    GRAPH_FILE,
    ModelCard,
    resolve_model,
)


@dataclass(frozen=True)
class BundledModel:
    """A model that is installed with Drupe.

    Attributes:
        name: The model's name.
        fruits: The values of `--fruit` that select it. The stalk model, which cut points use, has none.
        network: The architecture's name.
        precision: The graph's numeric precision.
        size_bytes: The size of its ONNX graph.
        scores: The metrics in its card, with the keys of `drupe evaluate --json`. They are pooled over the held-out
            images of its training sources, which also chose its threshold.
    """

    name: str
    fruits: list[str]
    network: str
    precision: str
    size_bytes: int
    scores: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        """Return the model's entry in `drupe models --json`."""
        return asdict(self)


def list_models() -> list[BundledModel]:
    """Return the bundled models with their validation scores, those for the most fruits first."""
    fruits_by_directory = defaultdict(list)
    for fruit in BUNDLED_FRUITS:
        fruits_by_directory[resolve_model(fruit).directory].append(fruit)
    models = []
    for directory in (card_path.parent for card_path in BUNDLED_DIRECTORY.glob(f"*/{CARD_FILE}")):
        card, size_bytes = ModelCard.from_directory(directory), (directory / GRAPH_FILE).stat().st_size
        fruits = fruits_by_directory[directory]
        models.append(BundledModel(directory.name, fruits, card.network, card.precision, size_bytes, card.scores))
    return sorted(models, key=lambda model: (-len(model.fruits), model.name))
