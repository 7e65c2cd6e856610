"""The baselines of the benchmarks: Ultralytics YOLO26n and SAHI, each in its fastest CPU configuration."""

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from drupe import Detections
from drupe.metrics.detection_metrics import AP_MIN_CONFIDENCE
from drupe.synthetic.canopy import draw_canopy


def disable_telemetry(work_directory: Path) -> None:
    """Disable Ultralytics' telemetry and downloads, and keep its settings file out of the home directory."""
    work_directory.mkdir(parents=True, exist_ok=True)
    os.environ.update(
        CI="true",
        YOLO_OFFLINE="true",
        YOLO_AUTOINSTALL="false",
        YOLO_VERBOSE="false",
        YOLO_CONFIG_DIR=str(work_directory),
    )
    from ultralytics import settings

    settings.update(sync=False)


def export_yolo26n_int8(work_directory: Path) -> Path:
    """Export an untrained one-class YOLO26n to OpenVINO int8. It has no NMS, so weights do not affect its latency."""
    model_directory = work_directory / "yolo26n_int8_openvino_model"
    if model_directory.exists():
        return model_directory
    from ultralytics import YOLO
    from ultralytics.nn.tasks import DetectionModel

    for subdirectory in ("images", "labels"):
        (work_directory / subdirectory).mkdir(exist_ok=True)
    for seed in range(8):
        Image.fromarray(draw_canopy(seed=seed)[0]).save(work_directory / "images" / f"{seed}.jpg")
        (work_directory / "labels" / f"{seed}.txt").write_text("0 .5 .5 .1 .1")
    (work_directory / "data.yaml").write_text("train: images\nval: images\nnames: [fruit]\n")
    model = YOLO("yolo26n.yaml")
    model.model = DetectionModel("yolo26n.yaml", nc=1, verbose=False)
    model.model.args = {"task": "detect"}
    model.save(work_directory / "yolo26n.pt")
    with contextlib.redirect_stdout(sys.stderr):
        return Path(
            YOLO(work_directory / "yolo26n.pt").export(
                format="openvino", int8=True, data=str(work_directory / "data.yaml")
            )
        )


def create_predictor(model: Path) -> Callable[[object], object]:
    """Return a function that runs `YOLO.predict` with default settings."""
    from ultralytics import YOLO

    yolo = YOLO(model, task="detect")
    return lambda source: yolo.predict(source, verbose=False)


def create_sliced_predictor(model: Path) -> Callable[[Path], object]:
    """Return a function that runs SAHI's sliced inference, with 640 px slices."""
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    sahi_model = AutoDetectionModel.from_pretrained("ultralytics", model_path=str(model), device="cpu")
    return lambda path: get_sliced_prediction(str(path), sahi_model, slice_height=640, slice_width=640, verbose=0)


def train_yolo(initial_weights: str, data_yaml: Path, minutes: float, image_size: int) -> Path:
    """Train for `minutes`, and return the weights, cached beside `data_yaml`. On a GPU the recipe is the default."""
    import torch
    from ultralytics import YOLO

    weights = data_yaml.parent / f"{minutes:g}-minutes/weights/last.pt"
    if not weights.exists():
        yolo = YOLO(initial_weights)
        settings = {"time": minutes / 60, "imgsz": image_size, "plots": False, "amp": False}
        if torch.cuda.is_available():
            settings |= {"batch": 64, "cache": "ram"}
        else:  # no gradient accumulation, since a CPU run has few batches
            settings |= {"batch": 8, "nbs": 8, "optimizer": "AdamW", "lr0": 0.002}
            settings |= {"warmup_epochs": 0.3, "warmup_bias_lr": 0.0, "close_mosaic": 0}
            # By default Ultralytics leaves one core idle.
            yolo.add_callback("on_train_start", lambda _: torch.set_num_threads(os.cpu_count()))
        with contextlib.redirect_stdout(sys.stderr):
            yolo.train(
                data=data_yaml, project=data_yaml.parent, name=weights.parents[1].name, exist_ok=True, **settings
            )
    return weights


def create_detector(weights: Path) -> Callable[[Path, int], Detections]:
    """Return a function of (path, image_size) that gives boxes down to the confidence that AP requires."""
    from ultralytics import YOLO

    yolo = YOLO(weights)

    def detect(path: Path, image_size: int) -> Detections:
        boxes = yolo.predict(path, imgsz=image_size, conf=AP_MIN_CONFIDENCE, max_det=1000, verbose=False)[0].boxes.cpu()
        return Detections.from_arrays(boxes.xyxy.numpy(), boxes.conf.numpy())

    return detect


def build_command(model: Path, source: Path, mode: str = "predict") -> list[str]:
    """Return the arguments that run `yolo MODE` on `source` in a new process."""
    script = "from ultralytics.cfg import entrypoint; entrypoint()"
    return [sys.executable, "-c", script, mode, "task=detect", f"model={model}", f"source={source}", "save=False"]
