"""Wall time and peak memory of `drupe count` on large synthetic inputs. Linux only.

python benchmarks/large.py [large-images many-images]
"""

import json
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from commands import DRUPE_COMMAND, measure_command
from PIL import ExifTags, Image

from drupe.media.encoding import encode_jpeg
from drupe.synthetic.canopy import draw_canopy

IMAGES_PER_DIRECTORY = 2000
FRUIT_PER_TILE = 200


def print_measurement(label: str, *arguments: object) -> None:
    seconds, peak_mb, output = measure_command(*DRUPE_COMMAND, *arguments, "--json")
    print(f"| {label} | {json.loads(output)['total']:,} | {seconds:.1f} | {peak_mb:.0f} |", flush=True)


def benchmark_large_images() -> None:
    """The images are stored rotated, so that EXIF orientation is part of the measurement."""
    tile, _ = draw_canopy("litchi", FRUIT_PER_TILE, (1000, 1000), 14)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for column_count, row_count in ((8, 6), (10, 10)):
        Image.fromarray(np.tile(tile, (row_count, column_count, 1))).save("large.jpg", quality=90, exif=exif)
        megapixels = column_count * row_count
        label = f"`count --out`: {megapixels} MP with {FRUIT_PER_TILE * megapixels:,} synthetic fruit of 14 px"
        print_measurement(label, "count", "large.jpg", "--fruit", "litchi", "--out", "results")


def benchmark_many_images() -> None:
    """The images are small, because only the overhead per file is of interest."""
    content = encode_jpeg(draw_canopy("litchi", 3, (96, 96), 30)[0])
    for start, stop in ((0, 10_000), (10_000, 100_000)):
        for index in range(start, stop):
            path = Path(f"season/day{index // IMAGES_PER_DIRECTORY}/{index}.jpg")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        arguments = "count", "season", "--fruit", "litchi", "--out", f"season-{stop}", "--summary-only"
        print_measurement(f"`count --out --summary-only`: {stop:,} images of 96×96 with 3 synthetic fruit", *arguments)
    print_measurement("the same again, with every count cached", *arguments)


BENCHMARKS = {"large-images": benchmark_large_images, "many-images": benchmark_many_images}


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        print("| Command | Count | Seconds | Peak MB |\n|---|--:|--:|--:|")
        for name in sys.argv[1:] or BENCHMARKS:
            BENCHMARKS[name]()


if __name__ == "__main__":
    main()
