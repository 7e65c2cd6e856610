"""Conversion of HDR and wide-gamut video frames to SDR with BT.709 primaries.

FFmpeg's `scale` filter can do this too, but takes several CPU-seconds to build its table for each file.
"""

from functools import cache

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from drupe.media.image import ImageArray

# Code points of ITU-T H.273.
_PQ, _HLG = 16, 18
_BT2020, _DISPLAY_P3 = 9, 12

_TO_BT709_BY_PRIMARIES = {  # for linear RGB
    _BT2020: np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]),
    _DISPLAY_P3: np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]]),
}
_REFERENCE_WHITE_NITS = 203  # BT.2408
_SDR_GAMMA = 2.4  # BT.1886
_KNEE = 0.75  # of reference white; HDR highlights above it are compressed
_UINT16_MAX = 2**16 - 1
_LINEAR_WHITE = 2**13  # reference white in 16-bit linear light, which leaves three stops for highlights


def needs_color_conversion(frame: av.VideoFrame) -> bool:
    """Return whether `frame` is tagged as HLG, PQ, BT.2020 or Display P3."""
    return frame.color_trc in (_PQ, _HLG) or frame.color_primaries in _TO_BT709_BY_PRIMARIES


def convert_to_sdr(rgb48: NDArray[np.uint16], transfer: int, primaries: int) -> ImageArray:
    """Return `rgb48` as 8-bit SDR RGB. `transfer` and `primaries` are its H.273 code points."""
    linear = cv2.LUT(rgb48, _build_decoding_table(transfer))
    if primaries in _TO_BT709_BY_PRIMARIES:
        linear = cv2.transform(linear, _TO_BT709_BY_PRIMARIES[primaries])
    return np.asarray(cv2.LUT(linear, _build_encoding_table(is_hdr=transfer in (_PQ, _HLG))), np.uint8)


@cache
def _build_decoding_table(transfer: int) -> NDArray[np.uint16]:
    """Return the display light of each 16-bit code value, by the EOTFs of BT.2100 and BT.1886."""
    signal = np.linspace(0, 1, _UINT16_MAX + 1)
    if transfer == _PQ:
        power = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    elif transfer == _HLG:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = 1000 * scene**1.2  # the system gamma of a 1000-nit display, applied to each channel
    else:
        nits = _REFERENCE_WHITE_NITS * signal**_SDR_GAMMA
    return np.asarray(np.minimum(nits / _REFERENCE_WHITE_NITS * _LINEAR_WHITE, _UINT16_MAX).round(), np.uint16)


@cache
def _build_encoding_table(*, is_hdr: bool) -> ImageArray:
    """Return the 8-bit code value of each 16-bit linear value, with a Reinhard curve above `_KNEE` if `is_hdr`."""
    linear = np.arange(_UINT16_MAX + 1) / _LINEAR_WHITE
    if is_hdr:
        excess = np.maximum(linear - _KNEE, 0)
        linear = np.minimum(linear, _KNEE) + excess / (1 + excess / (1 - _KNEE))
    return np.asarray((255 * np.minimum(linear, 1) ** (1 / _SDR_GAMMA)).round(), np.uint8)
