"""Find, count and locate fruit on trees."""

import importlib
from typing import TYPE_CHECKING

from drupe.errors import DrupeError
from drupe.version import __version__ as __version__

if TYPE_CHECKING:
    from drupe.api.ablation import run_ablation
    from drupe.api.bundled_models import list_models
    from drupe.api.counting import count_files
    from drupe.api.datasets import augment_dataset, check_dataset, convert_dataset, split_dataset
    from drupe.api.evaluation import evaluate_model
    from drupe.api.export import export_model
    from drupe.api.survey import plan_survey, write_survey_report
    from drupe.api.training import train_model
    from drupe.boxes.detections import Detections
    from drupe.camera.frame import Frame
    from drupe.camera.intrinsics import Intrinsics
    from drupe.detection.detector import Detector
    from drupe.detection.loading import load
    from drupe.networks.registry import create_network, register_attention, register_network
    from drupe.picking.cut_points.finder import find_cut_points
    from drupe.picking.locator import Locator, locate
    from drupe.picking.stream import follow
    from drupe.picking.target_tracker import Follower
    from drupe.survey.estimation import estimate
    from drupe.tracking.video_counter import count_video

__all__ = [
    "Detections",
    "Detector",
    "DrupeError",
    "Follower",
    "Frame",
    "Intrinsics",
    "Locator",
    "augment_dataset",
    "check_dataset",
    "convert_dataset",
    "count_files",
    "count_video",
    "create_network",
    "estimate",
    "evaluate_model",
    "export_model",
    "find_cut_points",
    "follow",
    "list_models",
    "load",
    "locate",
    "plan_survey",
    "register_attention",
    "register_network",
    "run_ablation",
    "split_dataset",
    "train_model",
    "write_survey_report",
]

# These load NumPy, OpenCV, SciPy or PyAV, so each is imported on first access.
_MODULE_BY_LAZY_NAME = {
    "Detections": "drupe.boxes.detections",
    "Detector": "drupe.detection.detector",
    "Follower": "drupe.picking.target_tracker",
    "Frame": "drupe.camera.frame",
    "Intrinsics": "drupe.camera.intrinsics",
    "Locator": "drupe.picking.locator",
    "augment_dataset": "drupe.api.datasets",
    "check_dataset": "drupe.api.datasets",
    "convert_dataset": "drupe.api.datasets",
    "count_files": "drupe.api.counting",
    "count_video": "drupe.tracking.video_counter",
    "create_network": "drupe.networks.registry",
    "estimate": "drupe.survey.estimation",
    "evaluate_model": "drupe.api.evaluation",
    "export_model": "drupe.api.export",
    "find_cut_points": "drupe.picking.cut_points.finder",
    "follow": "drupe.picking.stream",
    "list_models": "drupe.api.bundled_models",
    "load": "drupe.detection.loading",
    "locate": "drupe.picking.locator",
    "plan_survey": "drupe.api.survey",
    "register_attention": "drupe.networks.registry",
    "register_network": "drupe.networks.registry",
    "run_ablation": "drupe.api.ablation",
    "split_dataset": "drupe.api.datasets",
    "train_model": "drupe.api.training",
    "write_survey_report": "drupe.api.survey",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_LAZY_NAME:
        raise AttributeError(f"module 'drupe' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_BY_LAZY_NAME[name]), name)
