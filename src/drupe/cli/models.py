"""`drupe models`"""

from drupe.api.bundled_models import BundledModel, list_models
from drupe.cli import options
from drupe.cli.console import print_json, print_message, print_table

# Each score's key in the card, its header and its format.
_SCORE_COLUMNS = (
    ("photos", "Photos", "{:,}"),
    ("ap30", "AP30", "{:.3f}"),
    ("ap50", "AP50", "{:.3f}"),
    ("f1", "F1", "{:.3f}"),
    ("count_bias", "Count bias", "{:+.0%}"),
)


def models(as_json: options.Json = False) -> None:
    """List the bundled models, with their validation scores."""
    bundled_models = list_models()
    if as_json:
        print_json({"models": [model.to_dict() for model in bundled_models]})
        return
    score_headers = [header for _, header, _ in _SCORE_COLUMNS]
    print_table(["Model", "Network", "MB", *score_headers], map(_format_row, bundled_models))
    print_message("")
    for model in bundled_models:
        if other_fruits := [fruit for fruit in model.fruits if fruit != model.name]:
            print_message(f"{', '.join(other_fruits)} use the {model.name} model, with thresholds of their own.")
    print_message("The scores are from held-out photos of the training sources; other orchards can differ widely.")


def _format_row(model: BundledModel) -> list[str]:
    scores = (template.format(model.scores[key]) if key in model.scores else "-" for key, _, template in _SCORE_COLUMNS)
    return [model.name, model.network, f"{model.size_bytes / 1e6:.1f}", *scores]
