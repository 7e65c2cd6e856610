"""Inference runtimes for an ONNX graph: ONNX Runtime on CPU or CUDA, and OpenVINO, all with telemetry disabled."""

import contextlib
import importlib.util
import os
import shutil
import sys
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Protocol

import cv2

from drupe.boxes.detections import FloatArray
from drupe.errors import DrupeError, UsageError
from drupe.i18n import Message
from drupe.media.image import ImageArray

_MAX_SMALL_GRAPH_BYTES = 5_000_000  # a larger graph amortizes the start-up time of OpenVINO or CUDA
_CONCURRENCY_WINDOW_CALLS = 8  # calls use fewer threads until this many in a row have not overlapped
_RESERVED_THREAD_COUNT = 2  # left to concurrent callers, as in batch counting or the server
_MAX_CUDA_SESSIONS = 6
_LOG_SEVERITY_ERROR = 3
_FIRST_INFERENCE_LOCK = threading.Lock()  # OpenVINO's bindings can deadlock when two threads first pass arrays at once


class Runtime(Protocol):
    """Runs a detection network, including its box decoding.

    Attributes:
        name: The runtime's name, as `open_runtime` accepts it.
        size_bytes: The size of the model.
    """

    name: str
    size_bytes: int

    def __call__(self, image: ImageArray, /) -> tuple[FloatArray, FloatArray]:
        """Run the network on an RGB image whose height and width are multiples of its stride.

        Returns:
            xyxy boxes of shape (4, N) and class scores of shape (num_classes, N). The next call from the same thread
            may overwrite both.
        """


def import_onnxruntime() -> ModuleType:
    """Import ONNX Runtime with its telemetry disabled."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def import_openvino() -> ModuleType:
    """Import OpenVINO without its model converter, which sends a telemetry event when it is imported."""
    converter_module = "openvino.tools.ovc"
    if "openvino" in sys.modules:
        return importlib.import_module("openvino")
    sys.modules[converter_module] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("openvino")
    finally:
        del sys.modules[converter_module]


class OnnxSession:
    """An ONNX Runtime inference session.

    Args:
        graph: The serialized ONNX model.
        threads: The number of intra-op threads, including the caller's. By default ONNX Runtime chooses.
        provider: The execution provider.

    Raises:
        DrupeError: If `provider` fails to start.
    """

    def __init__(self, graph: bytes, threads: int | None = None, provider: str = "CPUExecutionProvider") -> None:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        options.log_severity_level = _LOG_SEVERITY_ERROR
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(graph, options, [provider])
        if provider not in self._session.get_providers():
            raise DrupeError(f"ONNX Runtime could not start its {provider}")

    def run(self, batch: ImageArray | FloatArray) -> tuple[FloatArray, FloatArray]:
        """Run a batch of one image, and return its boxes and class scores without the batch axis."""
        xyxy, class_scores = self._session.run(None, {"image": batch})
        return xyxy[0], class_scores[0]


class OnnxCpuRuntime:
    """ONNX Runtime on CPU. While calls overlap, a small graph runs in a second session with fewer threads."""

    name = "onnxruntime"

    def __init__(self, graph: bytes, threads: int | None = None) -> None:
        self.size_bytes = len(graph)
        self._graph = graph
        self._thread_count = threads or cv2.getNumberOfCPUs()  # which respects a container's CPU quota
        self._concurrent_thread_count = max(1, self._thread_count - _RESERVED_THREAD_COUNT)
        self._exclusive_session = OnnxSession(graph, self._thread_count)
        self._concurrent_session: OnnxSession | None = None
        self._active_call_count = 0
        self._calls_since_overlap = _CONCURRENCY_WINDOW_CALLS
        self._lock = threading.Lock()

    @property
    def halves_threads_on_overlap(self) -> bool:
        """Whether two overlapping calls together use exactly the threads that a single call does."""
        return self.size_bytes <= _MAX_SMALL_GRAPH_BYTES and 2 * self._concurrent_thread_count == self._thread_count

    def __call__(self, image: ImageArray) -> tuple[FloatArray, FloatArray]:
        with self._lock:
            self._calls_since_overlap = 0 if self._active_call_count else self._calls_since_overlap + 1
            session = self._select_session()
            self._active_call_count += 1
        try:
            return session.run(image[None])
        finally:
            with self._lock:
                self._active_call_count -= 1

    def _select_session(self) -> OnnxSession:
        if self._calls_since_overlap >= _CONCURRENCY_WINDOW_CALLS or self.size_bytes > _MAX_SMALL_GRAPH_BYTES:
            return self._exclusive_session
        if self._concurrent_session is None:
            self._concurrent_session = OnnxSession(self._graph, self._concurrent_thread_count)
        return self._concurrent_session


class CudaRuntime:
    """ONNX Runtime on CUDA, with a session for each recent input shape: a new shape costs cuDNN seconds of planning."""

    name = "cuda"
    provider = "CUDAExecutionProvider"

    def __init__(self, graph: bytes, threads: int | None = None) -> None:
        self.size_bytes = len(graph)
        create_session = partial(OnnxSession, graph, threads, self.provider)
        # The first session is created now, which raises if the GPU is unusable. The first input shape takes it.
        sessions = chain([create_session()], iter(create_session, None))
        self._get_session = lru_cache(_MAX_CUDA_SESSIONS)(lambda shape: next(sessions))

    def __call__(self, image: ImageArray) -> tuple[FloatArray, FloatArray]:
        return self._get_session(image.shape).run(image[None])


class OpenVinoRuntime:
    """OpenVINO on CPU, with one inference request for each calling thread."""

    name = "openvino"

    def __init__(self, graph: bytes, threads: int | None = None) -> None:
        self.size_bytes = len(graph)
        core = import_openvino().Core()
        config = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads or 0,
            "INFERENCE_PRECISION_HINT": "f32",  # bf16, the default where supported, is too coarse for box coordinates
            "ENABLE_CPU_PINNING": False,
        }
        self._compiled_model = core.compile_model(core.read_model(graph), "CPU", config)
        self._thread_state = threading.local()

    def __call__(self, image: ImageArray) -> tuple[FloatArray, FloatArray]:
        if hasattr(self._thread_state, "request"):
            return self._run_request(image)
        with _FIRST_INFERENCE_LOCK:
            self._thread_state.request = self._compiled_model.create_infer_request()
            return self._run_request(image)

    def _run_request(self, image: ImageArray) -> tuple[FloatArray, FloatArray]:
        xyxy, class_scores = self._thread_state.request.infer(image[None], share_outputs=True).values()
        return xyxy[0], class_scores[0]


# Ordered from the fastest on a small graph to the fastest on a large graph.
_RUNTIME_BY_NAME: dict[str, Callable[[bytes, int | None], Runtime]] = {
    runtime.name: runtime for runtime in (OnnxCpuRuntime, OpenVinoRuntime, CudaRuntime)
}


def list_installed_runtimes() -> list[str]:
    """Return the names of the installed runtimes, without importing them."""
    return [
        name
        for name in _RUNTIME_BY_NAME
        if (_is_cuda_installed() if name == CudaRuntime.name else importlib.util.find_spec(name))
    ]


def _is_cuda_installed() -> bool:
    """Check for `onnxruntime-gpu` and the NVIDIA driver by their files, since loading either is slow."""
    spec = importlib.util.find_spec("onnxruntime")
    library_directory = Path(spec.origin).parent / "capi" if spec and spec.origin else None
    return bool(library_directory and any(library_directory.glob("*providers_cuda*")) and shutil.which("nvidia-smi"))


def open_runtime(graph: Path | bytes, name: str | None = None, threads: int | None = None) -> Runtime:
    """Load an ONNX graph into a runtime.

    Args:
        graph: The path or the content of the ONNX file.
        name: One of `list_installed_runtimes()`. The default is the fastest for the graph's size, but never
            OpenVINO for int8. It falls back to the CPU if CUDA fails to start.
        threads: The maximum number of CPU threads; by default all cores.

    Raises:
        UsageError: If the runtime is not installed, or `threads` is below 1.
        DrupeError: If the graph cannot be loaded.
    """
    installed_names = list_installed_runtimes()
    if name == OpenVinoRuntime.name and name not in installed_names:
        raise UsageError(
            "runtime 'openvino' is not installed; in Drupe's directory, run: uv pip install \".[openvino]\""
        )
    if name is not None and name not in installed_names:
        raise UsageError(f"runtime {name!r} is not installed; choose from {', '.join(installed_names)}")
    if threads is not None and threads < 1:
        raise UsageError(f"threads must be at least 1, got {threads}")
    try:
        graph_bytes = graph if isinstance(graph, bytes) else graph.read_bytes()
        if name is None and b"QuantizeLinear" in graph_bytes:  # OpenVINO miscomputes yolov5-litchi in int8
            installed_names = [name for name in installed_names if name != OpenVinoRuntime.name]
        selected_name = name or installed_names[0 if len(graph_bytes) <= _MAX_SMALL_GRAPH_BYTES else -1]
        if selected_name == CudaRuntime.name and name is None:
            with contextlib.suppress(Exception):  # the GPU may be out of memory, or lack its libraries
                return CudaRuntime(graph_bytes, threads)
            selected_name = installed_names[-2]
        return _RUNTIME_BY_NAME[selected_name](graph_bytes, threads)
    except Exception as error:  # the runtimes have no common exception type
        path, reason = "the graph" if isinstance(graph, bytes) else graph, " ".join(str(error).split())
        raise DrupeError(Message("{path}: cannot be loaded: {reason}", path=path, reason=reason)) from error
