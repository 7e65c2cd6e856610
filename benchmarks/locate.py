"""Accuracy and latency of 3-D fruit localization.

    python benchmarks/locate.py accuracy [--data DATA]
    python benchmarks/locate.py tracking
    python benchmarks/locate.py speed [--quick]

DATA is the directory of the public datasets in docs/models.md. Without `--quick`, `speed` needs
`pip install -r benchmarks/requirements.txt`.
"""

import argparse
import csv
import itertools
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

import drupe
from drupe.boxes.matching import match_boxes_by_iou
from drupe.camera.calibration_reader import read_intrinsics
from drupe.camera.frame import read_frame
from drupe.picking.cut_points.bunches import cluster_fruit
from drupe.picking.targets import Target
from drupe.synthetic.rgbd_scene import RgbdScene, RgbdView, SyntheticCamera
from drupe.synthetic.stalks import paint_stalk

INTRINSICS = read_intrinsics(SyntheticCamera().to_dict())
DISTANCES_M = 0.3, 0.5, 1.0, 1.5, 2.0
FIRST_TEST_SEED = 20_000  # no seed from here on was used during development
MIN_FRUIT_PER_CONDITION = 150
POSE_NOISE_M = 0.005  # the standard deviation on each axis, independently in each frame
LOOK_AWAY_SECONDS = 60
LOOK_AWAY_FRAME_RATE = 5  # enough frames for every 2-D track to expire
STILL_FRAME_COUNT = 15
SOAK_FRAME_COUNT = 10_000
CALIPER_LENGTH_COLUMN = "lab.axis_01_mm"


@dataclass
class LocalizationErrors:
    """The errors of the matched targets in a set of synthetic scenes."""

    center_mm: list[float] = field(default_factory=list)
    diameter_mm: list[float] = field(default_factory=list)
    ground_truth_count: int = 0
    false_positive_count: int = 0

    def add_scene(self, scene: RgbdScene, view: RgbdView, targets: list[Target]) -> None:
        matches = match_targets(view.boxes.xyxy, targets, min_iou=0.1)
        self.ground_truth_count += len(view.boxes)
        self.false_positive_count += len(targets) - len(matches)
        for gt_index, target in matches.items():
            self.center_mm.append(1000 * float(np.linalg.norm(target.position_m - view.center_m[gt_index])))
            self.diameter_mm.append(abs(target.diameter_mm - 2000 * scene.radii_m[gt_index].max()))

    def format_cells(self) -> str:
        recall = len(self.center_mm) / self.ground_truth_count
        errors_mm = *np.percentile(self.center_mm or [np.nan], (50, 95, 100)), np.mean(self.diameter_mm or [np.nan])
        return " | ".join([f"{recall:.0%}", *(f"{error:.1f}" for error in errors_mm), str(self.false_positive_count)])


def match_targets(gt_xyxy: np.ndarray, targets: list[Target], min_iou: float) -> dict[int, Target]:
    """Return the target that is matched to each ground-truth index."""
    target_xyxy = np.array([target.xyxy for target in targets]).reshape(-1, 4)
    return {gt_index: targets[index] for gt_index, index in match_boxes_by_iou(gt_xyxy, target_xyxy, min_iou).items()}


def read_apple_rows(path: Path, delimiter: str = ",") -> list[dict[str, str]]:
    """Read a table of `apple-rgbd`, without its calibration balls."""
    with path.open() as file:
        return [row for row in csv.DictReader(file, delimiter=delimiter) if "BALL" not in row["fruit_id"]]


def evaluate_real_apples(directory: Path) -> None:
    calipers = {row["fruit_id"]: row for row in read_apple_rows(directory / "callipers.csv", ";")}
    locator, apple_count = drupe.Locator(drupe.load("apple")), 0
    errors_by_condition = defaultdict(list)
    for boxes_path in sorted(directory.glob("*_boxes.csv")):
        rows, capture = read_apple_rows(boxes_path), boxes_path.name.removesuffix("_boxes.csv")
        apple_count += len(rows)
        gt_xyxy = np.array([[row[column] for column in ("x1", "y1", "x2", "y2")] for row in rows], np.float32)
        frame = read_frame(
            directory / f"{capture}_color.jpg", directory / f"{capture}_depth.png", directory / "intrinsics.json"
        )
        detections = locator.detector.detect(frame.color)
        targets_by_condition = {
            "Drupe's boxes": locator(frame, detections).targets,
            "the same, one fruit at a time": [
                target for index in range(len(detections)) for target in locator(frame, detections[index]).targets
            ],
            "ground-truth boxes": locator(frame, drupe.Detections.from_arrays(gt_xyxy)).targets,
        }
        for condition, targets in targets_by_condition.items():
            for gt_index, target in match_targets(gt_xyxy, targets, min_iou=0.3).items():
                ground_truth = calipers[rows[gt_index]["fruit_id"]]
                error_mm = target.diameter_mm - float(ground_truth[CALIPER_LENGTH_COLUMN])
                errors_by_condition[condition].append((error_mm, ground_truth["lab.occluded"] == "NO"))

    print("| `apple-rgbd` | Located | MAE, mm | MAE on unoccluded apples, mm | Bias, mm |\n|---|--:|--:|--:|--:|")
    for condition, entries in errors_by_condition.items():
        errors_mm, is_unoccluded = np.array(entries).T
        mae_mm, unoccluded_mae_mm = np.abs(errors_mm).mean(), np.abs(errors_mm[is_unoccluded > 0]).mean()
        cells = f"{len(errors_mm)} of {apple_count} | {mae_mm:.1f} | {unoccluded_mae_mm:.1f} | {errors_mm.mean():+.1f}"
        print(f"| {condition} | {cells} |")
    lengths_mm = np.array([float(row[CALIPER_LENGTH_COLUMN]) for row in calipers.values()])
    print(f"\nThe apples differ from their median by {np.abs(lengths_mm - np.median(lengths_mm)).mean():.1f} mm.\n")


def evaluate_apple_widths(directory: Path) -> None:
    """Compare the widths of the tagged apples of `apple-growth` with the calipers of the same date."""
    with (directory / "callipers.csv").open() as file:
        calipers = {row["ID"]: row for row in csv.DictReader(file)}
    detector, errors_mm, apple_count = drupe.load("apple"), [], 0
    for boxes_path in sorted(directory.glob("*_boxes.csv")):
        capture = boxes_path.name.removesuffix("_boxes.csv")
        date = "/".join(reversed(capture.split("-")[0].split("_")))
        rows = [
            row for row in read_apple_rows(boxes_path) if row["fruit_id"] != "TB" and calipers[row["fruit_id"]][date]
        ]
        apple_count += len(rows)
        gt_xyxy = np.array([[row[column] for column in ("x1", "y1", "x2", "y2")] for row in rows], np.float32)
        paths = (directory / name for name in (f"{capture}_color.jpg", f"{capture}_depth.png", "intrinsics.json"))
        for gt_index, target in match_targets(gt_xyxy, drupe.locate(detector, *paths).targets, min_iou=0.3).items():
            errors_mm.append(target.width_mm - float(calipers[rows[gt_index]["fruit_id"]][date]))
    print(
        f"`apple-growth`: {len(errors_mm)} of {apple_count} apples located; "
        f"width MAE {np.abs(errors_mm).mean():.2f} mm, bias {np.mean(errors_mm):+.1f} mm.\n"
    )


def track_scene(scene: RgbdScene, locator: drupe.Locator) -> tuple[int, int, int]:
    """Watch a scene with a still camera, turn away for `LOOK_AWAY_SECONDS`, and return 3 cm to one side.

    Returns:
        The number of fruit located both before and after, how many of those kept their ID, and how often the first
        target changed while the camera was still.
    """
    rng, follower = np.random.default_rng(scene.seed), drupe.Follower(locator)

    def track_frame(frame: drupe.Frame, camera_m: tuple[float, float, float], yaw_degrees: float = 0) -> list[Target]:
        rotation = Rotation.from_euler("y", yaw_degrees, degrees=True).as_matrix()
        pose = np.column_stack([rotation, camera_m + rng.normal(0, POSE_NOISE_M, 3)])
        return follower(replace(frame, transform=pose)).targets

    def track_views(camera_m: tuple[float, float, float], frame_count: int) -> tuple[dict[int, Target], list[int]]:
        first_ids = []
        for index in range(frame_count):
            view = scene.render(camera_m, seed=index)
            targets = track_frame(drupe.Frame(view.color, view.depth_mm, INTRINSICS), camera_m)
            first_ids += [target.id for target in targets[:1]]
        return match_targets(view.boxes.xyxy, targets, min_iou=0.3), first_ids

    before, first_ids = track_views((0, 0, 0), STILL_FRAME_COUNT)
    other_view = replace(scene, seed=scene.seed + 1000).render()
    for _ in range(3):
        track_frame(drupe.Frame(other_view.color, other_view.depth_mm, INTRINSICS), (0, 0, 0), yaw_degrees=90)
    empty_frame = drupe.Frame(np.zeros((32, 32, 3), np.uint8))
    for _ in range(LOOK_AWAY_SECONDS * LOOK_AWAY_FRAME_RATE):
        track_frame(empty_frame, (0, 0, 0), yaw_degrees=180)
    after, _ = track_views((0.03, 0, 0), 1)
    is_kept = [before[index].id == after[index].id for index in before.keys() & after.keys()]
    return len(is_kept), sum(is_kept), np.count_nonzero(np.diff(first_ids))


def evaluate_tracking(scene_count: int) -> None:
    print(f"| Fruit | Metres | IDs kept after {LOOK_AWAY_SECONDS} s | Changes of the first target |\n|---|--:|--:|--:|")
    for fruit, distance_m in (("apple", 1.0), ("mango", 1.0), ("litchi", 0.5)):
        locator = drupe.Locator(drupe.load(fruit, threads=1), cut_points=False)
        scenes = (RgbdScene(fruit, 20, distance_m, FIRST_TEST_SEED + index) for index in range(scene_count))
        fruit_count, kept_count, change_count = np.sum([track_scene(scene, locator) for scene in scenes], 0)
        changes = f"{change_count} in {scene_count * STILL_FRAME_COUNT} frames"
        print(f"| {fruit} | {distance_m} | {kept_count} of {fruit_count} | {changes} |", flush=True)


def evaluate_synthetic_scenes() -> None:
    print(
        "| Fruit | Metres | Located | Centre, median mm | 95th percentile | Max | Diameter MAE, mm | False positives |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    seeds, overall_errors = itertools.count(FIRST_TEST_SEED), LocalizationErrors()
    for fruit in ("apple", "mango", "litchi"):
        locator = drupe.Locator(drupe.load(fruit), cut_points=False)
        for distance_m in DISTANCES_M:
            errors = LocalizationErrors()
            while errors.ground_truth_count < MIN_FRUIT_PER_CONDITION:
                scene = RgbdScene(fruit, 20, distance_m, next(seeds))
                view = scene.render()
                targets = locator(drupe.Frame(view.color, view.depth_mm, INTRINSICS)).targets
                errors.add_scene(scene, view, targets)
                overall_errors.add_scene(scene, view, targets)
            print(f"| {fruit} | {distance_m} | {errors.format_cells()} |", flush=True)
    print(f"| all | | {overall_errors.format_cells()} |")


def measure_times_ms(
    jobs: dict[str, Callable[[], object]], round_count: int, calls_per_round: int
) -> dict[str, list[tuple[float, float]]]:
    """Return the wall and CPU time of each call, from interleaved rounds.

    Each round starts with a warm-up call, after the other jobs' threads go idle.
    """
    times_ms: dict[str, list[tuple[float, float]]] = {name: [] for name in jobs}
    for _, (name, job) in itertools.product(range(round_count), jobs.items()):
        time.sleep(0.2)
        job()
        for _ in range(calls_per_round):
            start_time, start_cpu_time = time.perf_counter(), time.process_time()
            job()
            times_ms[name].append(
                (1000 * (time.perf_counter() - start_time), 1000 * (time.process_time() - start_cpu_time))
            )
    return times_ms


def paint_stalks(views: list[RgbdView]) -> None:
    """Give each cluster of the first view a stalk in every view, in place, so that there are cut points to locate."""
    cluster_index = cluster_fruit(views[0].boxes)
    for view, index in itertools.product(views, np.flatnonzero(np.bincount(cluster_index) > 1)):
        mask, _ = paint_stalk(view.color, view.boxes[cluster_index == index], view.boxes)
        view.depth_mm[mask] = 1000 * view.center_m[cluster_index == index, 2].mean()


def run_soak_test(json_lines: Iterator[str], frame_count: int) -> None:
    import psutil

    rss_mb = [
        f"{psutil.Process().memory_info().rss / 1e6:.1f}"
        for frame_index, _ in enumerate(itertools.islice(json_lines, frame_count + 1))
        if frame_index % (frame_count // 5) == 0
    ]
    print(f"\nMemory, in MB, at every fifth of {frame_count:,} live frames (YOLO26n included): {', '.join(rss_mb)}")


def benchmark_speed(work_directory: Path, soak_frame_count: int, *, is_quick: bool) -> None:
    scene, detector = RgbdScene("litchi", 30, 0.53, FIRST_TEST_SEED, occlusion_probability=0.3), drupe.load("litchi")
    # The camera oscillates by up to 2 mm per frame.
    views = [
        scene.render((0.013 * np.sin(phase), 0, 0.009 * np.cos(phase)), seed=index)
        for index, phase in enumerate(np.arange(40) * np.pi / 20)
    ]
    paint_stalks(views)
    locate_views, first_detections = itertools.cycle(views), detector.detect(views[0].color)

    def count_targets(view: RgbdView, **options: Any) -> int:
        return len(drupe.locate(detector, view.color, view.depth_mm, INTRINSICS, **options))

    def generate_json_lines(*, cut_points: bool) -> Iterator[str]:
        frames = (drupe.Frame(view.color, view.depth_mm, INTRINSICS) for view in itertools.cycle(views))
        results = drupe.follow(drupe.Locator(detector, cut_points=cut_points), frames)
        return (json.dumps(result.to_dict()) for result in results)

    json_lines, lines_without_cuts = generate_json_lines(cut_points=True), generate_json_lines(cut_points=False)
    jobs: dict[str, Callable[[], object]] = {
        "`drupe.locate`": lambda: count_targets(next(locate_views)),
        "of which after detection": lambda: count_targets(views[0], detections=first_detections),
        "`drupe.locate`, without cut points": lambda: count_targets(next(locate_views), cut_points=False),
        "the live loop, with its JSON line": lambda: next(json_lines),
        "the live loop, without cut points": lambda: next(lines_without_cuts),
    }
    if not is_quick:
        import peers

        peers.disable_telemetry(work_directory)
        predict_baseline = peers.create_predictor(peers.export_yolo26n_int8(work_directory))
        jobs["YOLO26n on OpenVINO int8, detection alone"] = lambda: predict_baseline(next(locate_views).color)
    measure_times_ms(jobs, round_count=1, calls_per_round=40)  # warm-up
    live_targets = [json.loads(next(json_lines))["targets"] for _ in views]
    cut_counts = [len({target["bunch_id"] for target in targets if target["cut_point_m"]}) for targets in live_targets]
    print(
        f"Targets in a 640×480 frame of 30 synthetic litchi: {np.mean([count_targets(view) for view in views]):.1f} "
        f"from one call; {np.mean(list(map(len, live_targets))):.1f} live, with {np.mean(cut_counts):.1f} cut points.\n"
    )
    print("| | Median, ms | 99th percentile | CPU time, ms | Frames a second |\n|---|--:|--:|--:|--:|")
    for name, times_ms in measure_times_ms(jobs, round_count=2 if is_quick else 10, calls_per_round=60).items():
        wall_ms, cpu_ms = np.transpose(times_ms)
        median_ms, p99_ms = np.percentile(wall_ms, (50, 99))
        cells = f"{median_ms:.1f} | {p99_ms:.1f} | {cpu_ms.mean():.1f} | {1000 / wall_ms.mean():.0f}"
        print(f"| {name} | {cells} |", flush=True)
    if not is_quick:
        run_soak_test(json_lines, soak_frame_count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=("accuracy", "tracking", "speed"))
    parser.add_argument("--quick", action="store_true", help="speed: fewer rounds, no YOLO26n and no soak test")
    parser.add_argument("--scenes", type=int, default=3, help="tracking: the number of scenes of each fruit")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/benchmark"))
    parser.add_argument("--soak-frames", type=int, default=SOAK_FRAME_COUNT)
    arguments = parser.parse_args()
    if arguments.benchmark == "speed":
        benchmark_speed(arguments.work.resolve(), arguments.soak_frames, is_quick=arguments.quick)
        return
    if arguments.benchmark == "tracking":
        evaluate_tracking(arguments.scenes)
        return
    if arguments.data:
        evaluate_real_apples(arguments.data / "apple-rgbd")
        evaluate_apple_widths(arguments.data / "apple-growth")
    evaluate_synthetic_scenes()


if __name__ == "__main__":
    main()
