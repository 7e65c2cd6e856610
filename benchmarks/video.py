"""Counting accuracy and speed on video, compared with ByteTrack (from `trackers`) on the same detector.

    pip install . -r benchmarks/requirements.txt
    python benchmarks/video.py [--data DATA]

With DATA, the directory of the public datasets in docs/models.md, it also pans over the real canopy images.
"""

import argparse
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from trackers import ByteTrackTracker

import drupe
from drupe.media.image import ImageArray, ImageFile
from drupe.media.video import VideoReader, write_video
from drupe.synthetic.row_video import SyntheticRow, render_pan, simulate_camera_path

ROW_FACTORIES = {
    "steady walk": lambda: SyntheticRow(simulate_camera_path(150, 14), seed=301),
    "a stop and steps back": lambda: SyntheticRow(simulate_camera_path(240, 16, step_back=True), seed=302),
    "dense and shaky": lambda: SyntheticRow(
        simulate_camera_path(100, 14), fruit_px=20, fruit_per_frame=150, shake_px=7, seed=303
    ),
    "12 px fruit at 20 px a frame": lambda: SyntheticRow(
        simulate_camera_path(100, 20), fruit_px=12, fruit_per_frame=80, seed=304
    ),
    "1080p": lambda: SyntheticRow(simulate_camera_path(600, 20), (1920, 1080), 36, 100, 6, seed=305),
}
PAN_FRAME_COUNT = 90
BYTETRACK_MIN_CONFIDENCE = 0.1


def count_with_bytetrack(detector: drupe.Detector, video_path: Path) -> int:
    """Detect on every frame, and count the tracks with three hits. A track's first hit has no id yet."""
    threshold = detector.card.threshold
    tracker = ByteTrackTracker(track_activation_threshold=threshold, high_conf_det_threshold=threshold)
    hit_counts: Counter[int] = Counter()
    for frame in VideoReader(video_path).read_frames():
        detections = detector.detect(frame.to_array(), BYTETRACK_MIN_CONFIDENCE).to_supervision()
        hit_counts.update(tracker.update(detections).tracker_id.tolist())
    return sum(hit_count >= 2 for track_id, hit_count in hit_counts.items() if track_id >= 0)


def print_speed(video_path: Path, output_directory: Path) -> None:
    command = [sys.executable, "-m", "drupe", "count", str(video_path), "--fruit", "litchi"]
    for options in ([], ["--out", str(output_directory)]):
        start_time = time.perf_counter()
        subprocess.run([*command, *options], check=True, capture_output=True)
        real_time_factor = VideoReader(video_path).declared_duration_seconds / (time.perf_counter() - start_time)
        print(f"1080p30, whole command {' '.join(options[:1])}: {real_time_factor:.2f}x real time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/benchmark"))
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    detector, video_path = drupe.load("litchi"), arguments.work / "row.mp4"

    def print_accuracy(
        label: str, reference_count: int, frames: Iterator[tuple[float, ImageArray]], run_bytetrack: bool = True
    ) -> None:
        write_video(video_path, frames, crf=20)
        counts = [len(drupe.count_video(detector, video_path))]
        if run_bytetrack:
            counts.append(count_with_bytetrack(detector, video_path))
        cells = " | ".join(f"{count} ({count / reference_count - 1:+.1%})" for count in counts)
        print(f"| {label} | {reference_count} | {cells} |", flush=True)

    print("| Video | Reference | Drupe | ByteTrack |\n|---|--:|--:|--:|")
    for image_path in sorted((arguments.data / "litchi-canopy/img").iterdir()) if arguments.data else []:
        image = ImageFile.open(image_path).decode()[0]
        print_accuracy(f"pan over `{image_path.stem}`", len(detector.detect(image)), render_pan(image, PAN_FRAME_COUNT))
    for name, create_row in ROW_FACTORIES.items():
        row = create_row()
        print_accuracy(f"synthetic: {name}", row.ground_truth_count, row.render_frames(), run_bytetrack=name != "1080p")
    print_speed(video_path, arguments.work / "results")  # of the last row


if __name__ == "__main__":
    main()
