"""Parameter counts, FLOPs and latency of the registered networks."""

import statistics
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from drupe.detection.runtime import open_runtime
from drupe.errors import UsageError
from drupe.export.onnx_export import export_graph
from drupe.networks.registry import create_network, get_network_entry

_MAX_STRIDE = 32  # of any network
_MIN_TIMED_SECONDS = 2.0
_MIN_TIMED_RUNS = 3


@dataclass(frozen=True)
class NetworkProfile:
    """The cost of a one-class network on a square image.

    Attributes:
        name: The network's name in the registry.
        parameter_count: Number of parameters.
        size_mib: Size of the parameters in fp32.
        gflops: A multiply-add counts as two operations.
        source: Origin of the architecture.
        latency_ms: Median inference time of the untrained fp32 graph, if it was measured.
    """

    name: str
    parameter_count: int
    size_mib: float
    gflops: float
    source: str
    latency_ms: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return a row of `drupe networks --json`."""
        return {
            "name": self.name,
            "parameters": self.parameter_count,
            "size_mib": self.size_mib,
            "gflops": self.gflops,
            "source": self.source,
        } | ({} if self.latency_ms is None else {"ms": self.latency_ms})


def profile_network(name: str, image_size: int, *, measure_latency: bool = False) -> NetworkProfile:
    """Profile a registered network.

    Args:
        name: The network's name.
        image_size: Height and width of the input in pixels, a multiple of 32.
        measure_latency: Also export the network and time it, which takes seconds.
    """
    if image_size % _MAX_STRIDE:
        raise UsageError(f"the image side must be a multiple of {_MAX_STRIDE}, got {image_size}")
    with torch.device("meta"):
        network = create_network(name).eval().requires_grad_(False)  # outside the counter: SSD's constructor runs it
        with FlopCounterMode(display=False) as flop_counter:
            network.run_for_flop_count(torch.zeros(1, 3, image_size, image_size))
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    return NetworkProfile(
        name,
        parameter_count,
        size_mib=round(4 * parameter_count / 2**20, 1),
        gflops=round(flop_counter.get_total_flops() / 1e9, 1),
        source=get_network_entry(name).source,
        latency_ms=_measure_latency_ms(name, image_size) if measure_latency else None,
    )


def _measure_latency_ms(name: str, image_size: int) -> float:
    runtime = open_runtime(export_graph(create_network(name)))
    image = np.random.default_rng(0).integers(0, 256, (image_size, image_size, 3), np.uint8)
    runtime(image)  # warm-up
    durations: list[float] = []
    while len(durations) < _MIN_TIMED_RUNS or sum(durations) < _MIN_TIMED_SECONDS:
        start_time = time.perf_counter()
        runtime(image)
        durations.append(time.perf_counter() - start_time)
    return round(1000 * statistics.median(durations), 1)
