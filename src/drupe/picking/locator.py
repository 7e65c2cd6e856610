"""Localization of the fruit in one RGB-D frame, and its ranking into a picking order."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from drupe.boxes.detections import Detections, FloatArray, IndexArray
from drupe.camera.calibration_reader import IntrinsicsSource
from drupe.camera.depth_reader import DepthSource, resolve_depth_unit
from drupe.camera.frame import MAX_SKEW_SECONDS, Frame, read_frame
from drupe.camera.transforms import TransformSource, transform_points
from drupe.detection.detector import Detector
from drupe.detection.ripeness import RipenessClassifier
from drupe.errors import UsageError
from drupe.io.allocator import raise_heap_trim_threshold
from drupe.media.image import ImageArray
from drupe.media.pyramid import ChannelOrder, ImagePyramid, ImageSource, create_pyramid
from drupe.picking.config import DEFAULT_GRIPPER_RADIUS_MM, LocatorConfig, NumericOption
from drupe.picking.fruit_classes import get_fruit_traits
from drupe.picking.measurement.alignment import AlignmentMonitor
from drupe.picking.measurement.ellipsoid_fit import Ellipsoids, fit_ellipsoids
from drupe.picking.measurement.polar_sampling import sample_polar_patches
from drupe.picking.measurement.validation import (
    reject_implausible_lengths,
    reject_inconsistent_fruit,
    reject_misaligned_fruit,
)
from drupe.picking.stalks import start_bunch_search
from drupe.picking.target_builder import FrameMeasurements, create_skipped_fruit, create_targets, split_into_batches
from drupe.picking.targets import LocateResult

DetectorLike = Detector | Callable[[ImageArray], Detections]


class Locator:
    """Locates fruit in single frames. It keeps no state between them; `Follower` adds tracking.

    Args:
        detector: From `drupe.load`; or any callable that takes an (H, W, 3) RGB uint8 array and returns `Detections`,
            whose `class_names` select each fruit's shape, plausible size, mass model and ripeness stages.
        **options: The keywords of `LocatorConfig`, such as `depth_unit`, `transform`, `reach` and `ripeness`.

    Raises:
        UsageError: An option is malformed or out of range.
    """

    def __init__(self, detector: DetectorLike, **options: Any) -> None:
        self.detector = detector
        self.config = LocatorConfig(**options)
        if not isinstance(detector, Detector) and not callable(detector):
            raise UsageError(f"detector must be from drupe.load, or a callable, got {type(detector).__name__}")
        if (
            self.config.ripeness_stages
            and isinstance(detector, Detector)
            and not detector.ripeness_classifier.has_stages
        ):
            raise UsageError(f"ripeness cannot filter {', '.join(detector.classes)}, which has no ripeness stages")
        raise_heap_trim_threshold()

    def __call__(self, frame: Frame, detections: Detections | None = None) -> LocateResult:
        """Return the targets of `frame` in picking order. `detections`, if given, replace the detector's."""
        return self.rank_targets(frame, self.measure_ripeness(self.measure_fruit(frame, detections)))

    def validate_frame(self, frame: Frame) -> None:
        """Raise a `DrupeError` if the sizes or timestamps of the frame's color, depth and intrinsics disagree."""
        frame.validate(self.config.max_skew_seconds)

    def measure_fruit(
        self, frame: Frame, detections: Detections | None = None, *, alignment_monitor: AlignmentMonitor | None = None
    ) -> FrameMeasurements:
        """Detect the fruit in `frame`, unless `detections` are given, and fit an ellipsoid to each.

        Without the `alignment_monitor` of the frame's stream, the depth's alignment is always checked.
        """
        self.validate_frame(frame)
        intrinsics, depth_unit_m, assumed_diameter_mm = frame.intrinsics, None, self.config.assumed_diameter_mm
        if intrinsics and frame.depth is not None:
            depth_unit_m = resolve_depth_unit(frame.depth, self.config.depth_unit_m, intrinsics.depth_unit_m)
            assumed_diameter_mm = None
        elif assumed_diameter_mm and not intrinsics:
            raise UsageError("assumed_diameter_mm needs the camera's intrinsics")
        pyramid = create_pyramid(frame.color)  # its levels are shared by the detector and the ripeness classifier
        detections = self._detect_fruit(pyramid) if detections is None else detections
        tight_xyxy, detections = self._tighten_boxes(detections), self._assign_class_names(detections)

        ellipsoids, bunch_search = Ellipsoids.create_unmeasured(len(detections)), None
        class_names = detections.class_names or ()
        if len(detections) and intrinsics and (depth_unit_m or assumed_diameter_mm):
            bunch_search = start_bunch_search(pyramid, detections) if self.config.cut_points else None
            if frame.depth is not None:
                frame.depth.max()  # a sequential read fills the CPU cache, which halves the time of scattered sampling
            for class_id in set(detections.class_id.tolist()):
                is_round = get_fruit_traits(class_names[class_id]).is_round
                for indices in split_into_batches(np.flatnonzero(detections.class_id == class_id)):
                    xyxy = tight_xyxy[indices]
                    patches = sample_polar_patches(xyxy, frame.color, frame.depth, depth_unit_m or 1, intrinsics)
                    ellipsoids[indices] = fit_ellipsoids(
                        patches, is_round=is_round, assumed_diameter_mm=assumed_diameter_mm
                    )
            if depth_unit_m:
                self._validate_depth(frame, detections, ellipsoids, depth_unit_m, alignment_monitor)
            allow_mixed_sizes = self.config.diameter_range_mm is not None
            reject_inconsistent_fruit(ellipsoids, detections, allow_mixed_sizes=allow_mixed_sizes)
        return FrameMeasurements(pyramid, detections, ellipsoids, bunch_search, depth_unit_m)

    def measure_ripeness(self, measurements: FrameMeasurements) -> FrameMeasurements:
        """Add each fruit's stage to the detections, unless they have one, or no class has stages."""
        detections = measurements.detections
        if model := self._get_source_model(detections):
            classifier = model.ripeness_classifier
        else:
            classifier = RipenessClassifier.from_classes(detections.class_names or ())
        if detections.ripeness is not None or not classifier.has_stages:
            return measurements
        return replace(measurements, detections=classifier.measure_ripeness(measurements.pyramid, detections))

    def compute_camera_to_robot(self, frame: Frame) -> FloatArray | None:
        """Return the 4×4 product of the frame's pose and the configured transform, or whichever exists, or None."""
        mount = self.config.transform_matrix
        if frame.transform is None or mount is None:
            return mount if frame.transform is None else frame.transform
        return frame.transform @ mount

    def rank_targets(
        self, frame: Frame, measurements: FrameMeasurements, ids: IndexArray | None = None
    ) -> LocateResult:
        """Filter the localized fruit by size, ripeness and reach, and sort it by picking cost.

        Args:
            frame: The frame that was measured.
            measurements: From `measure_fruit` and `measure_ripeness`.
            ids: (N,) tracking IDs, with 0 for fruit that has none.
        """
        transform = self.compute_camera_to_robot(frame)
        self._filter_fruit(measurements, transform)
        ids = np.zeros(len(measurements.detections), np.intp) if ids is None else ids
        targets = create_targets(frame, measurements, ids, transform, self.config)
        targets.sort(key=lambda target: target.picking_cost)
        return LocateResult(targets, create_skipped_fruit(measurements, ids), measurements.depth_unit_m, frame)

    def _detect_fruit(self, pyramid: ImagePyramid) -> Detections:
        if isinstance(self.detector, Detector):
            return self.detector.copy_with_prefetch().detect(pyramid, self.config.confidence)
        detections = _validate_detections(self.detector(pyramid.resize(1)))
        return detections[detections.confidence >= self.config.confidence] if self.config.confidence else detections

    def _get_source_model(self, detections: Detections) -> Detector | None:
        """Return the detector, if it is from `drupe.load` and `detections` carry its class names."""
        model = self.detector
        return model if isinstance(model, Detector) and detections.class_names == tuple(model.classes) else None

    def _tighten_boxes(self, detections: Detections) -> FloatArray:
        """Return the corners, shrunk by the `box_looseness` of their model."""
        if not (model := self._get_source_model(detections)):
            return detections.xyxy
        margin_wh = detections.size_wh * ((1 - 1 / model.card.box_looseness) / 2)
        return detections.xyxy + np.concatenate([margin_wh, -margin_wh], 1)

    def _assign_class_names(self, detections: Detections) -> Detections:
        """Keep the detections' own names, or else take the model's. A class without a name is named by its index."""
        model_names = tuple(self.detector.classes) if isinstance(self.detector, Detector) else ()
        detections = replace(_validate_detections(detections), class_names=detections.class_names or model_names)
        if ((detections.class_id >= 0) & (detections.class_id < len(detections.class_names or ()))).all():
            return detections
        class_names, class_id = np.unique(detections.get_class_labels(), return_inverse=True)
        return replace(detections, class_id=class_id, class_names=tuple(class_names.tolist()))

    def _validate_depth(
        self,
        frame: Frame,
        detections: Detections,
        ellipsoids: Ellipsoids,
        depth_unit_m: float,
        alignment_monitor: AlignmentMonitor | None,
    ) -> None:
        """Check the depth's alignment against the color's edges, and its unit against each class's plausible size."""
        if frame.depth is None or not ellipsoids.is_localized.any():
            return
        fruit_size_px = statistics.median(np.abs(detections.size_wh).ravel().tolist())
        inlier_fraction = statistics.fmean(ellipsoids.inlier_fraction.tolist())
        monitor = alignment_monitor or AlignmentMonitor()
        alignment = monitor.classify_frame(frame.color, frame.depth, fruit_size_px, inlier_fraction)
        reject_misaligned_fruit(ellipsoids, alignment)
        for class_id, class_name in enumerate(detections.class_names or ()):
            limits_mm = *get_fruit_traits(class_name).length_range_mm, *(self.config.diameter_range_mm or ())
            indices = np.flatnonzero(detections.class_id == class_id)
            reject_implausible_lengths(ellipsoids, indices, class_name, (min(limits_mm), max(limits_mm)), depth_unit_m)

    def _filter_fruit(self, measurements: FrameMeasurements, transform: FloatArray | None) -> None:
        """Set the skip reasons of the localized fruit that the options exclude, in place."""
        ellipsoids, ripeness = measurements.ellipsoids, measurements.detections.ripeness
        is_localized, skip_reason = ellipsoids.is_localized, ellipsoids.skip_reason
        if stages := self.config.ripeness_stages:
            is_selected = np.zeros_like(is_localized) if ripeness is None else np.isin(ripeness, list(stages))
            skip_reason[is_localized & ~is_selected] = "unwanted_ripeness"
        if self.config.diameter_range_mm is not None:
            diameter_mm = ellipsoids.size_mm[:, 0]
            skip_reason[is_localized & (diameter_mm != diameter_mm.clip(*self.config.diameter_range_mm))] = (
                "unwanted_size"
            )
        if self.config.workspace:
            robot_m = ellipsoids.position_m if transform is None else transform_points(transform, ellipsoids.position_m)
            skip_reason[is_localized & ~self.config.workspace.contains(robot_m)] = "out_of_reach"


def locate(
    detector: DetectorLike,
    color: ImageSource,
    depth: DepthSource | None,
    intrinsics: IntrinsicsSource,
    *,
    depth_unit: str | float | None = None,
    transform: TransformSource | None = None,
    reach: NumericOption | None = None,
    size_mm: NumericOption | None = None,
    mass: NumericOption | None = None,
    confidence: float | None = None,
    max_skew_seconds: float = MAX_SKEW_SECONDS,
    assumed_diameter_mm: float | None = None,
    ripeness: str | Sequence[str] | None = None,
    gripper_radius_mm: float = DEFAULT_GRIPPER_RADIUS_MM,
    cut_points: bool = True,
    seconds: float | None = None,
    depth_seconds: float | None = None,
    channel_order: ChannelOrder = "rgb",
    detections: Detections | None = None,
) -> LocateResult:
    """Locate the fruit in one RGB-D frame.

    The keywords from `depth_unit` to `cut_points` are those of `LocatorConfig`.

    Args:
        detector: From `drupe.load`, or a callable as in `Locator`.
        color: An image file, a PIL image, or an (H, W, 3) uint8 array.
        depth: A file or an (H, W) array of depth along z, aligned to `color`; or None, with `assumed_diameter_mm`.
        intrinsics: The color camera's intrinsics, as a file, a mapping or an `Intrinsics`.
        seconds: The timestamp of `color`. For files, it defaults to a Unix time in the file name.
        depth_seconds: The timestamp of `depth`.
        channel_order: "bgr" if `color` is an array from OpenCV.
        detections: Boxes to measure instead of the detector's.

    Returns:
        The targets in picking order, and the fruit that was skipped.

    Raises:
        UsageError: An option is malformed or out of range.
        DrupeError: An input cannot be read, the inputs' sizes or timestamps disagree, or the depth unit makes most
            of the fruit an implausible size.
    """
    if depth is None and assumed_diameter_mm is None:
        raise UsageError("depth is None, so assumed_diameter_mm is required")
    locator = Locator(
        detector,
        depth_unit=depth_unit,
        transform=transform,
        reach=reach,
        size_mm=size_mm,
        mass=mass,
        confidence=confidence,
        max_skew_seconds=max_skew_seconds,
        assumed_diameter_mm=assumed_diameter_mm,
        ripeness=ripeness,
        gripper_radius_mm=gripper_radius_mm,
        cut_points=cut_points,
    )
    frame = read_frame(color, depth, intrinsics, seconds, depth_seconds, channel_order=channel_order)
    return locator(frame, detections)


def _validate_detections(detections: object) -> Detections:
    if not isinstance(detections, Detections):
        raise UsageError(f"detections must be a drupe.Detections, got {type(detections).__name__}")
    if not (np.isfinite(detections.xyxy).all() and np.isfinite(detections.confidence).all()):
        raise UsageError("the xyxy and confidence of detections must be finite")
    return detections
