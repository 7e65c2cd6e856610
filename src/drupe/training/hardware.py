"""Process-wide settings for the training hardware: precision, threads and the memory allocator."""

import ctypes
import platform

import cv2
import torch
from accelerate import Accelerator

# Parameters of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def create_accelerator() -> Accelerator:
    """Create an `Accelerator` on the best device, with bfloat16 autocast where the hardware supports it."""
    return Accelerator(
        cpu=not torch.accelerator.is_available(),  # without this flag, CPU processes do not average their gradients
        mixed_precision="bf16" if _has_native_bf16() else None,
    )


def limit_threads(process_count: int) -> None:
    """Limit PyTorch and OpenCV to `1 / process_count` of the threads."""
    thread_count = max(1, torch.get_num_threads() // process_count)
    torch.set_num_threads(thread_count)
    cv2.setNumThreads(thread_count)


def retain_freed_memory() -> None:
    """Stop glibc from unmapping each step's activations, whose page faults can take a third of the next step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 25)


def _has_native_bf16() -> bool:
    if torch.accelerator.is_available():
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
