"""Leave-one-out evaluation of fine-tuning on a small set: train on all images but one, and evaluate on that one.

python benchmarks/fine_tuning.py DATA/orange-drone --from orange [--minutes 1]
"""

import argparse
import json
import tempfile
from pathlib import Path

from commands import DRUPE_COMMAND, measure_command

from drupe.datasets.reader import read_dataset
from drupe.datasets.writer import encode_yolo_labels
from drupe.media.encoding import encode_jpeg


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--from", dest="initial_model", default="mixed")
    parser.add_argument("--minutes", type=float, default=1)
    arguments = parser.parse_args()
    images = read_dataset(arguments.dataset).merge_classes("fruit").images
    print("| Left out | Labelled | Before: AP50, count | After: AP50, count |\n|---|--:|--:|--:|")
    for held_out_image in images:
        with tempfile.TemporaryDirectory() as directory:
            train_directory, test_directory, model_directory = (
                Path(directory, name) for name in ("tuning", "held-out", "model")
            )
            for index, image in enumerate(images):
                image_directory = test_directory if image is held_out_image else train_directory
                image_directory.mkdir(exist_ok=True)
                (image_directory / f"{index}.jpg").write_bytes(encode_jpeg(image.file.decode()[0], quality=95))
                (image_directory / f"{index}.txt").write_bytes(encode_yolo_labels(image.boxes, image.file.size_wh))
            train_options = "--from", arguments.initial_model, "--minutes", arguments.minutes, "--out", model_directory
            measure_command(*DRUPE_COMMAND, "train", train_directory, *train_options)
            model_options = "--fruit", arguments.initial_model, "--model", model_directory
            evaluation = measure_command(*DRUPE_COMMAND, "evaluate", test_directory, *model_options, "--json")
        cells = (
            f"{scores['ap50']:.2f}, {scores['counted']} ({scores['count_bias']:+.0%})"
            for scores in json.loads(evaluation.output)["models"]
        )
        print(f"| `{held_out_image.file.path.stem}` | {len(held_out_image.boxes)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
