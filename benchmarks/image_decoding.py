"""Decode every photo below a directory, and compare its pixels and CPU time with Pillow's unchecked decoding.

python benchmarks/image_decoding.py DIRECTORY
"""

import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from drupe import DrupeError
from drupe.media.file_discovery import has_image_suffix
from drupe.media.image import ImageFile


def main() -> None:
    totals_by_kind: dict[str, Counter[str]] = defaultdict(Counter)
    for path in filter(has_image_suffix, sorted(Path(sys.argv[1]).rglob("*"))):
        start_seconds = time.process_time()
        try:
            decoded = ImageFile.open(path).decode()[0]
        except DrupeError as error:
            print(error)
            continue
        middle_seconds = time.process_time()
        with Image.open(path) as image:
            ImageOps.exif_transpose(image, in_place=True)
            reference = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
            kind = f"{image.format} {image.mode}{' with a profile' if image.info.get('icc_profile') else ''}"
        totals_by_kind[kind].update(
            drupe_seconds=middle_seconds - start_seconds,
            pillow_seconds=time.process_time() - middle_seconds,
            files=1,
            identical=int(np.array_equal(decoded, reference)),
        )
    for kind, totals in totals_by_kind.items():
        print(kind, {name: round(value, 2) for name, value in totals.items()})


if __name__ == "__main__":
    main()
