"""Each job's time through Python, the command and HTTP, at its usual size and at ten times that. Linux only.

    python benchmarks/interfaces.py [images videos frames surveys forecasts labels exports]

The inputs are synthetic. Python and HTTP calls use a loaded model; a command's time includes its start-up.
"""

import itertools
import json
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from commands import DRUPE_COMMAND, measure_command
from server import ApiClient, encode_multipart_form, run_server

import drupe
from drupe.datasets.writer import encode_yolo_labels
from drupe.media.encoding import encode_jpeg
from drupe.media.video import write_video
from drupe.synthetic.canopy import draw_canopy
from drupe.synthetic.rgbd_scene import RgbdScene, SyntheticCamera
from drupe.synthetic.row_video import SyntheticRow, simulate_camera_path

SEED = 30_000
MIN_TOTAL_SECONDS = 1.5

detector = drupe.load("litchi")


class Job(NamedTuple):
    """One task: its command's arguments, its Python call, and its endpoint and body. Files go under `output`."""

    name: str
    command: str | None
    python_call: Callable[[], object]
    http_request: tuple[str, bytes] | None = None


def generate_image_jobs() -> Iterator[Job]:
    tile = draw_canopy("litchi", 60, (1264, 948), 30, SEED)[0]
    for megapixels, (column_count, row_count) in ((1.2, (1, 1)), (12, (2, 5))):
        (path := Path("tree.jpg")).write_bytes(encode_jpeg(np.tile(tile, (row_count, column_count, 1))))
        name = f"count {megapixels} MP with {60 * column_count * row_count} fruit"
        request = encode_multipart_form(fruit="litchi", photo=path)
        call = partial(detector.detect, path, ripeness=True)
        yield Job(name, f"count {path} --fruit litchi", call, ("detect", request))
        yield Job(f"cut points in {megapixels} MP", None, partial(drupe.find_cut_points, detector, path))


def generate_video_jobs() -> Iterator[Job]:
    for frame_count in (150, 1500):
        write_video(
            path := Path("row.mp4"),
            SyntheticRow(simulate_camera_path(frame_count, 10), (640, 360), 22, 30, seed=SEED).render_frames(),
        )
        name = f"count {frame_count:,} frames of 640×360"
        yield Job(name, f"count {path} --fruit litchi", partial(drupe.count_video, detector, path))


def generate_locate_jobs() -> Iterator[Job]:
    files = {"color": Path("color.jpg"), "depth": Path("depth.png"), "intrinsics": Path("camera.json")}
    for camera in (SyntheticCamera(), SyntheticCamera((2048, 1536), 1950)):
        view = RgbdScene("litchi", 30, 0.6, SEED, camera=camera).render()
        files["color"].write_bytes(encode_jpeg(view.color))
        cv2.imwrite(str(files["depth"]), view.depth_mm)
        files["intrinsics"].write_text(json.dumps(camera.to_dict()))
        yield Job(
            "locate 30 fruit in {}×{} files".format(*camera.size_wh),
            "locate {color} {depth} --intrinsics {intrinsics} --fruit litchi".format_map(files),
            partial(drupe.locate, detector, *files.values()),
            ("locate", encode_multipart_form(fruit="litchi", **files)),
        )


def generate_survey_jobs() -> Iterator[Job]:
    rng = np.random.default_rng(SEED)
    for tree_count in (1000, 10_000):
        lines = (
            f"{index % 10},{index},{visible_count},{'' if index % 21 else 2 * visible_count + index % 50}\n"
            for index, visible_count in enumerate(rng.poisson(200, tree_count))
        )
        (path := Path("survey.csv")).write_text("block,tree,seen,counted\n" + "".join(lines))
        name, call = f"estimate from {tree_count:,} trees", partial(drupe.estimate, path, trees=20_000)
        yield Job(
            name, f"estimate {path} --trees 20000", call, ("estimate", encode_multipart_form(trees=20_000, table=path))
        )
        call = partial(drupe.plan_survey, tree_count, out="output/sheet.csv")
        yield Job(f"plan for {tree_count:,} trees", f"plan --trees {tree_count} --out output/sheet.csv", call)


def generate_forecast_jobs() -> Iterator[Job]:
    """Surveys of three dates with ripeness, a size sample, tagged fruit and the HTML report."""
    rng = np.random.default_rng(SEED)
    survey_path, sizes_path, tagged_path = map(Path, ("dates.csv", "sizes.csv", "tagged.csv"))
    for tree_count in (300, 3000):
        visible_counts = rng.poisson(200, tree_count)
        survey_lines, tagged_lines = ["block,tree,date,seen,counted,unripe,turning,ripe"], ["fruit,date,diameter_mm"]
        for date_index, date in enumerate(("2026-05-01", "2026-05-15", "2026-05-29")):
            visible_counts = rng.binomial(visible_counts, 0.9)
            for index, count in enumerate(visible_counts):
                stages = ",".join(map(str, rng.multinomial(count, (0.5, 0.3, 0.2))))
                manual_count = "" if index % 7 else 2 * count + index % 50
                survey_lines.append(f"{index % 5},{index},{date},{count},{manual_count},{stages}")
            tagged_lines += [f"{index},{date},{22 + index % 5 + 3 * date_index}" for index in range(tree_count // 10)]
        size_lines = (f"{index % 5},{index},{rng.normal(30, 3):.1f}" for index in range(tree_count) for _ in range(3))
        survey_path.write_text("\n".join(survey_lines))
        tagged_path.write_text("\n".join(tagged_lines))
        sizes_path.write_text("\n".join(["block,tree,diameter_mm", *size_lines]))
        options = {"trees": 20_000, "fruit_grams": 21, "sizes": sizes_path, "tagged": tagged_path}
        options |= {"grades": "Extra=33mm", "harvest_date": "2026-06-12"}
        yield Job(
            f"forecast and report from {tree_count:,} trees on 3 dates",
            f"estimate {survey_path} --trees 20000 --fruit-grams 21 --sizes {sizes_path} --tagged {tagged_path} "
            "--grade Extra=33mm --harvest-date 2026-06-12 --out output/report",
            lambda options=options: drupe.write_survey_report(drupe.estimate(survey_path, **options), "output/report"),
            ("estimate", encode_multipart_form(table=survey_path, format="html", **options)),
        )


def generate_dataset_jobs() -> Iterator[Job]:
    Path("set").mkdir()
    for start, stop in ((0, 50), (50, 500)):
        for index in range(start, stop):
            image, boxes = draw_canopy("litchi", 8, (320, 240), 28, SEED + index)
            Path(f"set/tree{index}.jpg").write_bytes(encode_jpeg(image))
            Path(f"set/tree{index}.txt").write_bytes(encode_yolo_labels(boxes, (320, 240)))
        shutil.rmtree("counts", ignore_errors=True)
        drupe.count_files("set", detector, "counts", labels="yolo")
        for name, command, call in (
            ("evaluate", "evaluate set --fruit litchi", partial(drupe.evaluate_model, "set", detector)),
            (
                "evaluate predictions on",
                "evaluate set --predictions counts/labels",
                partial(drupe.evaluate_model, "set", predictions="counts/labels"),
            ),
            ("check", "data check set", partial(drupe.check_dataset, "set")),
            ("split", "data split set --out output/set", partial(drupe.split_dataset, "set", "output/set")),
            (
                "convert",
                "data convert set --to coco --out output/set",
                partial(drupe.convert_dataset, "set", "output/set", "coco"),
            ),
            ("augment", "data augment set --out output/set", partial(drupe.augment_dataset, "set", "output/set")),
            (
                "train on",
                "train set --epochs 10 --out output/model",
                partial(drupe.train_model, "set", "output/model", epochs=10),
            ),
        ):
            yield Job(f"{name} {stop} labelled images of 320×240", command, call)


def generate_export_jobs() -> Iterator[Job]:
    Path("samples").mkdir()
    for index in range(16):
        Path(f"samples/{index}.jpg").write_bytes(
            encode_jpeg(draw_canopy("litchi", 40, (640, 480), 28, SEED + index)[0])
        )
    output_path = "output/litchi.onnx"
    for (width, height), precision in itertools.product(((640, 480), (2048, 1536)), ("fp32", "int8")):
        yield Job(
            f"export in {precision} for {width}×{height}",
            f"export --fruit litchi --size {width}x{height} --precision {precision} --photos samples "
            f"--out {output_path}",
            partial(
                drupe.export_model, "litchi", output_path, size=(width, height), precision=precision, photos="samples"
            ),
        )


def clear_output() -> None:
    shutil.rmtree("output", ignore_errors=True)
    Path("output").mkdir()


def measure_median_ms(call: Callable[[], object]) -> float:
    """Repeat `call` for at least `MIN_TOTAL_SECONDS`, and return its median wall time."""
    durations: list[float] = []
    while sum(durations) < MIN_TOTAL_SECONDS:
        clear_output()
        start_time = time.perf_counter()
        call()
        durations.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(durations)


def print_measurements(job: Job, port: int) -> None:
    http_call = partial(ApiClient(port).post, *job.http_request) if job.http_request else None
    cells = [f"{measure_median_ms(call):,.0f}" if call else "–" for call in (job.python_call, http_call)]
    if job.command:
        clear_output()
        seconds, peak_mb, _ = measure_command(*DRUPE_COMMAND, *job.command.split())
        cells += [f"{1000 * seconds:,.0f}", f"{peak_mb:.0f}"]
    else:
        cells += ["–", "–"]
    print(f"| {job.name} | {' | '.join(cells)} |", flush=True)


JOB_GENERATORS = {
    "images": generate_image_jobs,
    "videos": generate_video_jobs,
    "frames": generate_locate_jobs,
    "surveys": generate_survey_jobs,
    "forecasts": generate_forecast_jobs,
    "labels": generate_dataset_jobs,
    "exports": generate_export_jobs,
}


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, run_server(Path(directory, "work")) as (port, _), chdir(directory):
        print("| Job | Python, ms | HTTP, ms | Command, ms | Its peak MB |\n|---|--:|--:|--:|--:|")
        for name in sys.argv[1:] or JOB_GENERATORS:
            for job in JOB_GENERATORS[name]():
                print_measurements(job, port)


if __name__ == "__main__":
    main()
