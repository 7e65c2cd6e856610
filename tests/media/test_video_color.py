import av
import numpy as np
import pytest

from drupe.media.video import VideoReader

COLORS = np.array([[190, 50, 45], [60, 110, 40], [210, 160, 60], [25, 25, 25], [128, 128, 128], [110, 150, 215]])
BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])  # BT.2087
BT709_TO_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])


def encode_pq(linear):
    power = (linear * 203 / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def encode_hlg(linear):
    scene = (linear * 0.203) ** (1 / 1.2)
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), 0.17883 * np.log(np.abs(12 * scene - 0.28467)) + 0.55991)


def encode_sdr(linear):
    return linear ** (1 / 2.4)


def decode_patches(path, signal, transfer, primaries, is_full_range=False):
    """Encode each RGB row of `signal` as a patch of 10-bit BT.2020 Y'CbCr, and return the patches' decoded colors."""
    luma = signal @ (0.2627, 0.678, 0.0593)
    ycbcr = np.array([luma, (signal[:, 2] - luma) / 1.8814, (signal[:, 0] - luma) / 1.4746]).T
    codes = ycbcr * 1023 + (0, 512, 512) if is_full_range else ycbcr * (876, 896, 896) + (64, 512, 512)
    frame = av.VideoFrame(32, 32 * len(signal), "yuv420p10le")
    for plane, values in zip(frame.planes, codes.T.round().astype("<u2"), strict=True):
        plane.update(values.repeat(plane.buffer_size // 2 // len(values)))
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 10, {"crf": "1"}, width=32, height=frame.height, pix_fmt="yuv420p10le")
        for target in (stream.codec_context, frame):
            target.color_trc, target.color_primaries = transfer, primaries
            target.colorspace, target.color_range = 9, 1 + is_full_range
        container.mux([*stream.encode(frame), *stream.encode()])
    return next(VideoReader(path).read_frames()).to_array()[16::32, 16].astype(int)


@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize(
    ("encode", "transfer", "matrix", "primaries"),
    [
        (encode_hlg, 18, BT709_TO_BT2020, 9),
        (encode_pq, 16, BT709_TO_BT2020, 9),
        (encode_sdr, 14, BT709_TO_BT2020, 9),
        (encode_sdr, 1, BT709_TO_P3, 12),
        (encode_sdr, 1, np.eye(3), 1),
    ],
)
def test_to_array_restores_sdr_colors(tmp_path, encode, transfer, matrix, primaries, is_full_range):
    signal = encode((COLORS / 255) ** 2.4 @ matrix.T)
    assert decode_patches(tmp_path / "row.mp4", signal, transfer, primaries, is_full_range) == pytest.approx(
        COLORS, abs=4
    )


def test_to_array_compresses_hdr_highlights_without_clipping(tmp_path):
    levels = decode_patches(tmp_path / "row.mp4", encode_pq(np.outer([0.8, 1, 1.5, 4], np.ones(3))), 16, 9)[:, 1]
    assert (np.diff(levels) > 0).all()
