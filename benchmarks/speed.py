"""Time Drupe and its peers, interleaved in one run.

    uv pip install --compile-bytecode ".[train,openvino]" -r benchmarks/requirements.txt
    python benchmarks/speed.py [--data DATA] [--only calls photo directory video limit]

With DATA, the directory of public datasets in docs/models.md, the inputs are real images. Otherwise they are synthetic.
"""

import argparse
import itertools
import shutil
import statistics
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import onnx
import peers
from commands import DRUPE_COMMAND, measure_command
from numpy.typing import ArrayLike
from PIL import Image, ImageOps
from sources import NEGATIVE_SET, SEEN_SETS, UNSEEN_SETS, get_fruit_name, read_validation_images

import drupe
from drupe.datasets.dataset import sample_evenly
from drupe.detection.runtime import import_onnxruntime
from drupe.export.graph_interface import OPSET_VERSION
from drupe.export.profiling import profile_network
from drupe.media.image import ImageArray
from drupe.media.video import write_video
from drupe.synthetic.canopy import draw_canopy
from drupe.synthetic.row_video import SyntheticRow, simulate_camera_path

PARTS = ("calls", "photo", "directory", "video", "limit")
FRAME_SIZE_WH = (640, 640)
FRAMES_PER_DATASET = 4
DIRECTORY_IMAGE_COUNT = 500
VIDEO_FRAME_COUNT = 600
MATRIX_SIZE = 2048
PROFILE_IMAGE_SIZE_PX = 6400  # large, so that the rounding of the profile's GFLOPs is negligible
COOLDOWN_SECONDS = 0.2  # for the previous function's threads to stop spinning


class BenchmarkInputs(NamedTuple):
    frames: list[ImageArray]  # of FRAME_SIZE_WH, from every validation set
    fruit_by_image_path: dict[Path, str]  # one image of every validation set
    large_image_paths: list[Path]  # 12 MP images of trees
    fruit_by_directory: dict[Path, str]  # each has DIRECTORY_IMAGE_COUNT images


def time_interleaved(*functions: Callable[[], object], round_count: int, call_count: int) -> list[float]:
    """Return each function's median time in ms. If `call_count` > 1, each round begins with an untimed warm-up call."""
    samples_by_function: list[list[float]] = [[] for _ in functions]
    for _ in range(round_count):
        for function, samples_ms in zip(functions, samples_by_function, strict=True):
            time.sleep(COOLDOWN_SECONDS)
            if call_count > 1:
                function()
            for _ in range(call_count):
                start_time = time.perf_counter()
                function()
                samples_ms.append(1000 * (time.perf_counter() - start_time))
    return [statistics.median(samples_ms) for samples_ms in samples_by_function]


def prepare_real_inputs(data_directory: Path, work_directory: Path) -> BenchmarkInputs:
    datasets = {name: read_validation_images(data_directory, name) for name in (*UNSEEN_SETS, *SEEN_SETS, NEGATIVE_SET)}
    images = [
        sample.file.decode()[0]
        for samples in datasets.values()
        for sample in sample_evenly(samples, FRAMES_PER_DATASET)
    ]
    large_image_paths = sorted((data_directory / "mango-canopy").glob("*.JPG"))
    for index, sample in enumerate(datasets.pop("orange-drone")):  # its images are embedded in the label files
        large_image_paths.append(work_directory / f"drone{index}.jpg")
        Image.fromarray(sample.file.decode()[0]).save(large_image_paths[-1], quality=90)
    fruit_by_image_path = {
        samples[len(samples) // 2].file.path: get_fruit_name(name) for name, samples in datasets.items()
    } | {large_image_paths[-1]: "orange"}
    validation_paths = [sample.file.path for samples in datasets.values() for sample in samples]
    cherry_paths = sorted((data_directory / "cherry/images/train").iterdir())
    fruit_by_directory = {
        fill_directory(work_directory / "validation", sample_evenly(validation_paths, DIRECTORY_IMAGE_COUNT)): "mixed",
        fill_directory(work_directory / "cherry", cherry_paths): "cherry",
    }
    return BenchmarkInputs(list(map(fit_to_frame, images)), fruit_by_image_path, large_image_paths, fruit_by_directory)


def prepare_synthetic_inputs(work_directory: Path) -> BenchmarkInputs:
    image = draw_canopy("litchi", 140, (1024, 683), 20)[0]
    Image.fromarray(image).save(image_path := work_directory / "canopy.jpg", quality=90)
    large_image = draw_canopy("mango", 150, (4000, 3000), 50)[0]
    Image.fromarray(large_image).save(large_image_path := work_directory / "large.jpg", quality=90)
    peer_calibration_paths = sorted((work_directory / "images").iterdir())
    directory = fill_directory(work_directory / "synthetic", peer_calibration_paths)
    return BenchmarkInputs([fit_to_frame(image)], {image_path: "litchi"}, [large_image_path], {directory: "litchi"})


def fit_to_frame(image: ImageArray) -> ImageArray:
    return np.asarray(ImageOps.fit(Image.fromarray(image), FRAME_SIZE_WH))


def fill_directory(directory: Path, image_paths: list[Path]) -> Path:
    """Copy `DIRECTORY_IMAGE_COUNT` images into `directory`, repeating `image_paths` if they are fewer."""
    directory.mkdir(exist_ok=True)
    for index, path in zip(range(DIRECTORY_IMAGE_COUNT), itertools.cycle(image_paths)):
        shutil.copyfile(path, directory / f"{index}{path.suffix}")
    return directory


def prepare_row_video(work_directory: Path) -> Path:
    if not (path := work_directory / "walk.mp4").exists():
        row = SyntheticRow(simulate_camera_path(VIDEO_FRAME_COUNT, 20), (1920, 1080), 36, 100, 6, seed=305)
        write_video(path, row.render_frames(), crf=20)
    return path


def print_row(name: str, peer_name: str, drupe_ms: ArrayLike, peer_ms: ArrayLike, peak_memory: str = "") -> None:
    """Print the medians over the inputs and their ratio, with the figures of Drupe's slowest tenth in brackets."""
    median_ms, slow_ms, peer_median_ms = *np.quantile(drupe_ms, (0.5, 0.9)), np.median(peer_ms)
    drupe_cell, ratio_cell = f"{median_ms:,.1f}", f"{peer_median_ms / median_ms:.1f}x"
    if np.size(drupe_ms) > 1:
        drupe_cell, ratio_cell = f"{drupe_cell} ({slow_ms:,.1f})", f"{ratio_cell} ({peer_median_ms / slow_ms:.1f}x)"
    print(f"| {name} | {drupe_cell} | {peer_name} | {peer_median_ms:,.1f} | {ratio_cell} | {peak_memory} |", flush=True)


def compare_python_calls(detector: drupe.Detector, peer_model: Path, inputs: BenchmarkInputs) -> None:
    predict, predict_sliced = peers.create_predictor(peer_model), peers.create_sliced_predictor(peer_model)
    detect, detect_accurate = detector.detect, drupe.load("mixed", accurate=True).detect
    for name, peer_name, run_drupe, run_peer, sources, call_count in (
        ("640×640 arrays", "`predict()`", detect, predict, inputs.frames, 9),
        ("12 MP files", "SAHI, 640 px slices", detect, predict_sliced, inputs.large_image_paths, 2),
        (
            "12 MP files, `--accurate`",
            "SAHI, 640 px slices",
            detect_accurate,
            predict_sliced,
            inputs.large_image_paths,
            2,
        ),
    ):
        times_ms = [
            time_interleaved(
                partial(run_drupe, source), partial(run_peer, source), round_count=1, call_count=call_count
            )
            for source in sources
        ]
        print_row(f"{len(sources)} {name}", peer_name, *np.transpose(times_ms))


def compare_commands(
    name: str, fruit_by_source: dict[Path, str], peer_model: Path, mode: str = "predict", round_count: int = 3
) -> None:
    """Print one row for `drupe count` and `yolo MODE`, each run `round_count` times on every source."""
    measurements = []
    for source, fruit in fruit_by_source.items():
        commands = (*DRUPE_COMMAND, "count", source, "--fruit", fruit), peers.build_command(peer_model, source, mode)
        rounds = [
            [measure_command(*command, working_directory=peer_model.parent)[:2] for command in commands]
            for _ in range(round_count)
        ]
        measurements.append(np.median(rounds, 0))
    (drupe_seconds, peer_seconds), (drupe_mb, peer_mb) = np.transpose(measurements)
    peak_memory = f"{np.median(drupe_mb):.0f}, {np.median(peer_mb):.0f}"
    print_row(f"command, {name}", f"`yolo {mode}`", 1000 * drupe_seconds, 1000 * peer_seconds, peak_memory)


def measure_int8_gops() -> float:
    """Return the billions of operations a second in ONNX Runtime's product of two large 8-bit matrices."""
    shape = MATRIX_SIZE, MATRIX_SIZE
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("MatMulInteger", ["input", "weight"], ["output"])],
        "product",
        [onnx.helper.make_tensor_value_info("input", onnx.TensorProto.UINT8, shape)],
        [onnx.helper.make_tensor_value_info("output", onnx.TensorProto.INT32, shape)],
        [onnx.numpy_helper.from_array(np.ones(shape, np.int8), "weight")],
    )
    model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", OPSET_VERSION)])
    run = partial(
        import_onnxruntime().InferenceSession(model.SerializeToString()).run, None, {"input": np.ones(shape, np.uint8)}
    )
    return 2 * MATRIX_SIZE**3 / min(timeit.repeat(run, number=1, repeat=10)) / 1e9


def print_compute_bound(detector: drupe.Detector, frames: list[ImageArray]) -> None:
    """Compare the mean time of `frames` with that of their operations at the throughput of `measure_int8_gops`."""
    with patch.object(detector, "run_network", wraps=detector.run_network) as recorded_run:
        detector.detect(frames)
    network_inputs = [call.args[0] for call in recorded_run.call_args_list]
    total_ms, network_ms = np.divide(
        time_interleaved(
            lambda: detector.detect(frames),
            lambda: [detector.run_network(image) for image in network_inputs],
            round_count=3,
            call_count=2,
        ),
        len(frames),
    )
    pixel_count = sum(image.size / 3 for image in network_inputs) / len(frames)
    profile = profile_network(detector.card.network, PROFILE_IMAGE_SIZE_PX)
    operations, gops = profile.gflops * pixel_count / PROFILE_IMAGE_SIZE_PX**2, measure_int8_gops()
    print(
        f"\nThe mean frame takes {len(network_inputs) / len(frames):.1f} passes and {operations:.2f} G operations: "
        f"{1000 * operations / gops:.1f} ms at {gops:.0f} G a second in int8."
    )
    print(f"The network takes {network_ms:.1f} ms of {total_ms:.1f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/benchmark"))
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    work_directory = arguments.work.resolve()
    peers.disable_telemetry(work_directory)
    peer_model = peers.export_yolo26n_int8(work_directory)
    inputs = (
        prepare_real_inputs(arguments.data.resolve(), work_directory)
        if arguments.data
        else prepare_synthetic_inputs(work_directory)
    )
    detector = drupe.load("mixed")

    print(f"Drupe runs {detector.card.precision} on {detector.runtime}.")
    print("\n| Input | Drupe, ms | YOLO26n int8 through | ms | Ratio | Peak MB of each |\n|---|--:|---|--:|--:|--:|")
    if "calls" in arguments.only:
        compare_python_calls(detector, peer_model, inputs)
    if "photo" in arguments.only:
        name = f"each of {len(inputs.fruit_by_image_path)} photos"
        compare_commands(name, inputs.fruit_by_image_path, peer_model, round_count=1)
    if "directory" in arguments.only:
        for directory, fruit in inputs.fruit_by_directory.items():
            compare_commands(f"{DIRECTORY_IMAGE_COUNT} {directory.name} photos", {directory: fruit}, peer_model)
    if "video" in arguments.only:
        video_path = prepare_row_video(work_directory)
        compare_commands(f"{VIDEO_FRAME_COUNT} frames of 1080p", {video_path: "litchi"}, peer_model, "track")
    if "limit" in arguments.only:
        print_compute_bound(detector, inputs.frames)


if __name__ == "__main__":
    main()
