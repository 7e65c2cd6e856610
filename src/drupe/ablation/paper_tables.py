"""The rows of the papers' tables, with the published results."""

from dataclasses import dataclass, field
from typing import Any

from drupe.training.config import PRESETS, TrainingConfig

DEFAULT_EPOCHS = 10
DEFAULT_SEED_COUNT = 2


@dataclass(frozen=True)
class AblationRow:
    """One variant: its overrides of `TrainingConfig` fields, and the paper's values for it."""

    name: str
    config_overrides: dict[str, Any]
    published_values: tuple[float, ...] = field(compare=False)


@dataclass(frozen=True)
class AblationTable:
    """A table whose first row is the baseline. `preset` is the key of the paper's recipe in `PRESETS`, if any."""

    title: str
    preset: str | None
    published_columns: tuple[str, ...]
    rows: tuple[AblationRow, ...]

    def create_base_config(self, *, as_published: bool) -> TrainingConfig:
        """Return the paper's recipe, or else Drupe's with the paper's mosaic probability and split ratios."""
        if self.preset is None:
            return TrainingConfig(epochs=DEFAULT_EPOCHS)
        preset = PRESETS[self.preset]
        if as_published:
            return preset
        return TrainingConfig(
            epochs=DEFAULT_EPOCHS, mosaic_probability=preset.mosaic_probability, split_ratios=preset.split_ratios
        )


def _create_yolov5_row(name: str, *published_values: float) -> AblationRow:
    """Derive the overrides from the components in `name`. The baseline has GIoU, Mosaic-4 and NMS."""
    components = {"SL", "CBAM", "M9", "CIoU", "WBF"} if name == "YOLOv5-litchi" else set(name.split("-"))
    overrides = {
        "network": f"yolov5m{'-sl' * ('SL' in components)}{'-cbam' * ('CBAM' in components)}",
        "mosaic_image_count": 9 if "M9" in components else 4,
        "iou_loss_type": "ciou" if "CIoU" in components else "giou",
        "merge_method": "wbf" if "WBF" in components else "nms",
    }
    return AblationRow(name, overrides, published_values)


def _create_network_row(network: str, *published_values: float) -> AblationRow:
    overrides = {"network": network, "mosaic_image_count": 4, "iou_loss_type": "ciou", "merge_method": "nms"}
    return AblationRow(network, overrides, published_values)


_MANGO_COLUMNS = ("F1", "recall %", "precision %", "mAP %", "FPS", "MB")
_MANGO_VALUES_BY_NETWORK = {
    "yolov4": (0.93, 91.64, 95.18, 91.32, 24.5, 244.4),
    "yolov4-bo": (0.95, 96.42, 92.97, 95.92, 29.2, 166.9),
    "yolov4-ne": (0.94, 94.69, 93.21, 94.24, 29.5, 138.1),
    "yolov4-half": (0.94, 95.62, 92.79, 95.06, 32.8, 61.3),
    "yolov4-half-6": (0.94, 94.36, 93.93, 93.90, 35.0, 57.2),
    "yolov4-half-4": (0.94, 95.62, 93.15, 95.08, 38.0, 53.1),
    "yolov4-half-2": (0.94, 95.49, 92.78, 94.97, 44.2, 49.0),
    "yolov4-half-4-ls": (0.94, 95.03, 92.81, 94.46, 48.1, 38.0),
    "yolov4-half-4-lc": (0.94, 95.89, 92.93, 95.29, 51.6, 31.0),
    "yolov4-half-4-l": (0.94, 95.42, 93.08, 94.79, 53.0, 35.6),
    "yolov4-lightc-se": (0.94, 95.89, 92.87, 95.30, 48.1, 31.1),
    "yolov4-lightc-ca": (0.94, 95.36, 92.48, 94.72, 44.9, 31.1),
    "yolov4-lightc-eca": (0.94, 95.56, 93.09, 94.90, 50.8, 31.0),
    "yolov4-lightc-cbam": (0.94, 96.09, 92.12, 95.39, 45.4, 31.2),
    "yolov4-lightc-fca": (0.94, 94.89, 93.53, 94.34, 49.9, 31.1),
    "faster-rcnn": (0.81, 97.28, 69.72, 94.48, 1.9, 108.1),
    "ssd": (0.87, 79.84, 95.40, 79.33, 40.2, 90.6),
    "yolov3": (0.93, 93.70, 92.23, 93.14, 32.1, 60.0),
    "yolov4-tiny": (0.92, 93.50, 90.04, 92.68, 98.9, 22.5),
}


def _create_mango_table(title: str, networks: str) -> AblationTable:
    rows = tuple(_create_network_row(name, *_MANGO_VALUES_BY_NETWORK[name]) for name in networks.split())
    return AblationTable(f"Mango paper, {title}", "mango-paper", _MANGO_COLUMNS, rows)


PAPER_TABLES = {
    "litchi-2": AblationTable(
        "Litchi paper, Table 2: ablation",
        "litchi-paper",
        ("precision %", "F1", "loss", "recall %", "mAP %"),
        (
            _create_yolov5_row("YOLOv5", 84.6, 0.74, 0.059, 66.1, 74.2),
            _create_yolov5_row("YOLOv5-M9", 84.7, 0.75, 0.057, 67.9, 75.7),
            _create_yolov5_row("YOLOv5-CIoU", 86.7, 0.77, 0.056, 68.9, 77.3),
            _create_yolov5_row("YOLOv5-WBF", 85.0, 0.77, 0.054, 70.0, 77.5),
            _create_yolov5_row("YOLOv5-CBAM", 87.2, 0.80, 0.046, 72.8, 80.1),
            _create_yolov5_row("YOLOv5-SL", 87.3, 0.80, 0.044, 73.1, 80.5),
            _create_yolov5_row("YOLOv5-SL-CBAM", 87.7, 0.83, 0.041, 78.4, 84.5),
            _create_yolov5_row("YOLOv5-SL-CBAM-M9", 88.8, 0.83, 0.039, 78.3, 84.9),
            _create_yolov5_row("YOLOv5-SL-CBAM-M9-CIoU", 89.5, 0.84, 0.036, 79.8, 85.9),
            _create_yolov5_row("YOLOv5-litchi", 90.9, 0.86, 0.032, 81.1, 87.1),
        ),
    ),
    "litchi-3": AblationTable(
        "Litchi paper, Table 3: five detectors",
        "litchi-paper",
        ("MB", "mAP %", "recall %", "ms"),
        (
            _create_network_row("ssd", 157.0, 70.1, 59.8, 14.5),
            _create_network_row("faster-rcnn", 315.0, 76.5, 76.2, 93.8),
            _create_network_row("yolov4", 244.0, 72.6, 65.2, 43.2),
            _create_yolov5_row("YOLOv5", 40.4, 74.2, 66.1, 15.8),
            _create_yolov5_row("YOLOv5-litchi", 44.8, 87.1, 81.1, 25.0),
        ),
    ),
    "mango-1": _create_mango_table("Table 1: width", "yolov4 yolov4-bo yolov4-ne yolov4-half"),
    "mango-2": _create_mango_table("Table 2: depth", "yolov4-half yolov4-half-6 yolov4-half-4 yolov4-half-2"),
    "mango-3": _create_mango_table("Table 3: neck", "yolov4-half-4 yolov4-half-4-ls yolov4-half-4-lc yolov4-half-4-l"),
    "mango-4": _create_mango_table(
        "Table 4: attention",
        "yolov4-half-4-lc yolov4-lightc-se yolov4-lightc-ca yolov4-lightc-eca yolov4-lightc-cbam yolov4-lightc-fca",
    ),
    "mango-5": _create_mango_table(
        "Table 5: six detectors", "yolov4 faster-rcnn ssd yolov3 yolov4-tiny yolov4-lightc-cbam"
    ),
}
