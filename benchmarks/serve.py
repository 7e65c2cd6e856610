"""Throughput and memory of the HTTP API over loopback, compared with the Python call on the same files.

    python benchmarks/serve.py [--requests 2000] [--sizes 640x640 12MP] [--photos DIRECTORY]

Every response is compared with the Python call's detections. The clients share the CPU cores with the server.
"""

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import harmonic_mean
from typing import NamedTuple

import numpy as np
import psutil
from server import ApiClient, encode_multipart_form, run_server

import drupe
from drupe.counting.inputs import list_inputs
from drupe.media.encoding import encode_jpeg
from drupe.synthetic.canopy import draw_canopy

CLIENT_COUNT = 8
ROUND_COUNT = 8
WARMUP_PASSES = 3
BOX_TOLERANCE_PX = 0.06  # the API rounds coordinates to 0.1 px


class SceneConfig(NamedTuple):
    """A synthetic image: a tile with at least `fruit_count` fruit, repeated `tile_repeats` times along each axis."""

    tile_size_wh: tuple[int, int]
    fruit_count: int
    fruit_size_px: int
    tile_repeats: int


class LoadResult(NamedTuple):
    """One round of requests. The lists have an item for each request."""

    requests_per_second: float
    responses: list[bytes]
    server_rss_mb: list[float]


SCENES = {
    "320x240": SceneConfig((320, 240), 8, 28, 1),
    "640x640": SceneConfig((640, 640), 60, 28, 1),
    "12MP": SceneConfig((1000, 750), 8, 80, 4),
}


def write_synthetic_images(directory: Path, scene: SceneConfig) -> list[Path]:
    paths = [directory / f"{scene.tile_size_wh[0]}-{seed}.jpg" for seed in range(CLIENT_COUNT)]
    for seed, path in enumerate(paths):
        tile = draw_canopy("litchi", scene.fruit_count + seed, scene.tile_size_wh, scene.fruit_size_px, seed)[0]
        path.write_bytes(encode_jpeg(np.tile(tile, (scene.tile_repeats, scene.tile_repeats, 1))))
    return paths


def matches_detections(response: bytes, expected: drupe.Detections) -> bool:
    xyxy = np.array([detection["xyxy"] for detection in json.loads(response)["fruit"]]).reshape(-1, 4)
    return xyxy.shape == expected.xyxy.shape and np.allclose(xyxy, expected.xyxy, rtol=0, atol=BOX_TOLERANCE_PX)


def measure_python_throughput(detector: drupe.Detector, paths: list[Path], call_count: int, thread_count: int) -> float:
    """Return images per second."""
    start_time = time.perf_counter()
    with ThreadPoolExecutor(thread_count) as executor:
        list(executor.map(detector.detect, (paths[index % len(paths)] for index in range(call_count))))
    return call_count / (time.perf_counter() - start_time)


def run_load_test(port: int, server: psutil.Process, paths: list[Path], request_count: int) -> LoadResult:
    bodies = [encode_multipart_form(fruit="litchi", photo=path) for path in paths]
    responses, server_rss_mb = [b""] * request_count, [0.0] * request_count
    request_indices = iter(range(request_count))  # shared by the clients

    def run_client(client_index: int) -> None:
        client = ApiClient(port)
        for index in request_indices:
            responses[index] = client.post("detect", bodies[index % len(bodies)])
            server_rss_mb[index] = server.memory_info().rss / 1e6

    start_time = time.perf_counter()
    with ThreadPoolExecutor(CLIENT_COUNT) as executor:
        list(executor.map(run_client, range(CLIENT_COUNT)))
    return LoadResult(request_count / (time.perf_counter() - start_time), responses, server_rss_mb)


def run_benchmark(name: str, paths: list[Path], request_count: int, workspace_directory: Path) -> None:
    """Measure the API and the Python call on `paths`, and print one table row."""
    detector, requests_per_round = drupe.load("litchi"), request_count // ROUND_COUNT
    python_rates: dict[int, list[float]] = {1: [], 2: []}  # by thread count
    load_results = []
    with run_server(workspace_directory) as (port, server):
        measure_python_throughput(detector, paths, WARMUP_PASSES * len(paths), 1)
        run_load_test(port, server, paths, WARMUP_PASSES * len(paths))
        expected = [detector.detect(path) for path in paths]
        for _ in range(ROUND_COUNT):  # alternating rounds spread any background load over both interfaces
            for thread_count, rates in python_rates.items():
                rates.append(measure_python_throughput(detector, paths, requests_per_round // 4, thread_count))
            load_results.append(run_load_test(port, server, paths, requests_per_round))

    matches = [
        matches_detections(response, expected[index % len(paths)])
        for result in load_results
        for index, response in enumerate(result.responses)
    ]
    api_rate = harmonic_mean(result.requests_per_second for result in load_results)
    rss_quarters_mb = np.array_split(np.ravel([result.server_rss_mb for result in load_results]), 4)
    cells = [
        name,
        f"{sum(matches):,} of {len(matches):,}",
        f"{api_rate:.1f}",
        *(f"{rate:.1f} ({api_rate / rate:.0%})" for rate in map(harmonic_mean, python_rates.values())),
        ", ".join(f"{np.median(quarter):.0f}" for quarter in rss_quarters_mb),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--sizes", nargs="+", choices=SCENES, default=list(SCENES))
    parser.add_argument(
        "--photos", dest="image_directory", type=Path, help="a directory of images to use instead of synthetic ones"
    )
    arguments = parser.parse_args()
    print(
        "| Images | Matching responses | API, images/s | Python loop, images/s | Two threads, images/s"
        " | RSS by quarter, MB |\n|---|--:|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as directory:
        workspace_directory = Path(directory, "workspace")
        if arguments.image_directory:
            paths = [input_file.path for input_file in list_inputs([arguments.image_directory]).files]
            run_benchmark(arguments.image_directory.name, paths, arguments.requests, workspace_directory)
        else:
            for name in arguments.sizes:
                paths = write_synthetic_images(Path(directory), SCENES[name])
                run_benchmark(name, paths, arguments.requests, workspace_directory)


if __name__ == "__main__":
    main()
