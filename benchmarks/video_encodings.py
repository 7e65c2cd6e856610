"""How much the count of a pan over a real image changes with its encoding: stronger compression, HLG or PQ.

python benchmarks/video_encodings.py DATA
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

import drupe
from drupe.datasets.reader import read_dataset
from drupe.io.atomic import use_temporary_path
from drupe.media.image import ImageArray
from drupe.media.pyramid import ImagePyramid
from drupe.synthetic.row_video import render_pan


class Encoding(NamedTuple):
    transfer: int  # the H.273 code point
    crf: int


BT709, PQ, HLG, BT2020 = 1, 16, 18, 9
ENCODINGS = {
    "SDR": Encoding(BT709, 16),
    "SDR, CRF 23": Encoding(BT709, 23),
    "HLG": Encoding(HLG, 16),
    "PQ": Encoding(PQ, 16),
}
FRUIT_BY_DATASET = {
    "litchi-canopy": "litchi",
    "litchi-orchard": "litchi",
    "cherry": "cherry",
    "mango-tree": "mango",
    "pear": "pear",
    "coffee": "coffee",
}
IMAGES_PER_DATASET = 3  # the most crowded ones
MAX_IMAGE_SIZE_PX = 1024
PAN_FRAME_COUNT = 45
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]], np.float32)
BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)


def convert_to_hdr(image: ImageArray, transfer: int) -> np.ndarray:
    """Return the 16-bit signal of BT.2100, by the display-referred mapping of BT.2408."""
    nits = (203 * np.linspace(1e-4, 1, 256, dtype=np.float32) ** 2.4)[image] @ TO_BT2020.T
    if transfer == PQ:
        power = (nits / 10_000) ** (2610 / 16384)
        signal = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    else:
        scene = nits / 1000 * (nits @ BT2020_LUMINANCE / 1000)[..., None] ** (-0.2 / 1.2)
        log_segment = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-6)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), log_segment)
    return (signal * 65535).round().astype(np.uint16)


def encode_video(path: Path, images: Iterable[ImageArray], encoding: Encoding) -> None:
    is_hdr = encoding.transfer != BT709
    with av.open(path, "w", "mp4") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast", "crf": str(encoding.crf)})
        codec = stream.codec_context
        codec.pix_fmt, codec.color_trc = "yuv420p10le" if is_hdr else "yuv420p", encoding.transfer
        codec.color_primaries = codec.colorspace = BT2020 if is_hdr else BT709
        codec.color_range = 1
        for image in images:
            if not codec.is_open:
                codec.height, codec.width = image.shape[:2]
            signal = convert_to_hdr(image, encoding.transfer) if is_hdr else image * np.uint16(257)
            frame = av.VideoFrame.from_ndarray(signal, "rgb48le")
            frame = frame.reformat(format=codec.pix_fmt, dst_colorspace=codec.colorspace, dst_color_range=1)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def prepare_pans(data_directory: Path, work_directory: Path) -> Iterator[tuple[str, ImageArray, list[Path]]]:
    """Yield the fruit, the image, and the path of its pan in each of `ENCODINGS`."""
    work_directory.mkdir(parents=True, exist_ok=True)
    for name, fruit in FRUIT_BY_DATASET.items():
        images = read_dataset(data_directory / name).images
        images = [image for image in images if image.split == "val"] or images
        for index, labeled_image in enumerate(sorted(images, key=lambda image: -len(image.boxes))[:IMAGES_PER_DATASET]):
            pyramid = ImagePyramid(labeled_image.file)
            image = pyramid.resize(min(1, MAX_IMAGE_SIZE_PX / max(pyramid.size_wh)))
            paths = [work_directory / f"{name}-{index}-{transfer}-{crf}.mp4" for transfer, crf in ENCODINGS.values()]
            for path, encoding in zip(paths, ENCODINGS.values(), strict=True):
                if not path.exists():
                    with use_temporary_path(path) as temporary_path:
                        frames = (frame for _, frame in render_pan(image, PAN_FRAME_COUNT))
                        encode_video(temporary_path, frames, encoding)
                        temporary_path.replace(path)
            yield fruit, image, paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/benchmark/pans"))
    arguments = parser.parse_args()
    counts = []
    for fruit, image, paths in prepare_pans(arguments.data, arguments.work):
        detector = drupe.load(fruit)
        counts.append([len(detector.detect(image)), *(len(drupe.count_video(detector, path)) for path in paths)])
        print(paths[0].stem, counts[-1], flush=True)
    still_counts, sdr_counts, *other_counts = np.transpose(counts)
    ratios = [sdr_counts / still_counts, *(column / sdr_counts for column in other_counts)]
    print("| Encoding | Reference | Mean difference | RMS difference | Within 5 % |\n|---|---|--:|--:|--:|")
    for index, (name, differences) in enumerate(zip(ENCODINGS, np.subtract(ratios, 1), strict=True)):
        print(
            f"| {name} | {'SDR' if index else 'still image'} | {differences.mean():+.1%} "
            f"| {np.sqrt(np.mean(differences**2)):.1%} | {(abs(differences) <= 0.05).sum()} of {len(differences)} |"
        )


if __name__ == "__main__":
    main()
