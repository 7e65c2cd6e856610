"""Score one model's boxes as each peer library writes them, and compare with pycocotools.

python benchmarks/predictions.py DATA --fruit NAME --work DIR

DATA is a one-class data set. The boxes are Drupe's own; the files come from the libraries' writers.
"""

import argparse
import contextlib
import io
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import peers

import drupe
from drupe.evaluation.evaluator import Evaluation

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import compute_coco_precision


def write_peer_files(evaluation: Evaluation, directory: Path) -> dict[str, Path]:
    """Write the predictions of `evaluation` with Ultralytics, SAHI and supervision, and return each output's path."""
    import supervision
    import torch
    from sahi.prediction import ObjectPrediction
    from ultralytics.engine.results import Results

    paths = {
        "Ultralytics save_txt": directory / "ultralytics",
        "SAHI to_coco_prediction": directory / "sahi.json",
        "supervision JSONSink": directory / "sink.json",
        "supervision CSVSink": directory / "sink.csv",
    }
    ultralytics_directory, sahi_path, json_path, csv_path = paths.values()
    (class_name,), sahi_records = evaluation.classes, []
    with supervision.JSONSink(str(json_path)) as json_sink, supervision.CSVSink(str(csv_path)) as csv_sink:
        for image, matches in zip(evaluation.images, evaluation.image_matches, strict=True):
            boxes, path = matches.predictions, image.file.path
            table = torch.tensor(np.column_stack([boxes.xyxy, boxes.confidence, boxes.class_id]))
            results = Results(np.zeros((*image.file.size_wh[::-1], 3), np.uint8), path, {0: class_name}, boxes=table)
            results.save_txt(ultralytics_directory / f"{path.stem}.txt", save_conf=True)
            sahi_records += [
                ObjectPrediction(xyxy, 0, class_name, score=score).to_coco_prediction(path.name).json
                for xyxy, score in zip(boxes.xyxy.tolist(), boxes.confidence.tolist(), strict=True)
            ]
            for sink in (json_sink, csv_sink):
                sink.append(boxes.to_supervision(), {"file_name": path.name})
    sahi_path.write_text(json.dumps(sahi_records))
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--fruit", required=True)
    parser.add_argument("--work", type=Path, required=True, help="a directory that does not exist yet")
    arguments = parser.parse_args()
    arguments.work.mkdir()
    peers.disable_telemetry(arguments.work.absolute() / "settings")
    warnings.simplefilter("ignore")

    (evaluation,) = drupe.evaluate_model(arguments.data, arguments.fruit).evaluations
    paths = write_peer_files(evaluation, arguments.work)
    image_paths = [image.file.path for image in evaluation.images]
    for label_format in ("yolo", "voc", "coco"):
        paths[f"drupe count --labels {label_format}"] = directory = arguments.work / label_format
        drupe.count_files(
            image_paths, arguments.fruit, directory, confidence=0.01, labels=label_format, summary_only=True
        )
    with contextlib.redirect_stdout(io.StringIO()):
        precision = compute_coco_precision(evaluation.image_matches, 1)
    print(f"{len(image_paths)} photos\n{'pycocotools':28}{precision[0].mean():.5f} {precision.mean():.5f}")
    for result in (evaluation, *drupe.evaluate_model(arguments.data, predictions=paths).evaluations):
        print(f"{result.model_name:28}{result.metrics.ap50:.5f} {result.metrics.ap50_95:.5f}")


if __name__ == "__main__":
    main()
