"""Grouping of related images, as the connected components of a graph of links."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from drupe.boxes.neighbors import label_connected_components
from drupe.datasets.dataset import LabeledImage

Link = tuple[int, int]  # the indices of two related images

_AUGMENTED_COPY_MARKER = re.compile(r"\.rf\.[0-9a-f]{32}|\.aug\d+")  # Roboflow's and Drupe's
_TILE_STEM = re.compile(r"(.*\d.*)_\d{1,3}")


def link_equal_keys(keys: Sequence[Hashable]) -> list[Link]:
    """Link each index to the first index that has the same key."""
    first_index_by_key: dict[Hashable, int] = {}
    links = ((first_index_by_key.setdefault(key, index), index) for index, key in enumerate(keys))
    return [(first_index, index) for first_index, index in links if first_index != index]


def link_augmented_copies(images: Sequence[LabeledImage]) -> list[Link]:
    """Link the images whose file names mark them as augmented copies of one original, and that original."""
    stems = [image.file.path.stem for image in images]
    original_stems = [_AUGMENTED_COPY_MARKER.sub("", stem) for stem in stems]
    augmented_stems = {original for original, stem in zip(original_stems, stems, strict=True) if original != stem}
    return link_equal_keys([stem if stem in augmented_stems else index for index, stem in enumerate(original_stems)])


def link_tiles(images: Sequence[LabeledImage]) -> list[Link]:
    """Link equally sized images whose file names mark them as tiles of one image: `IMG_7_3` is a tile of `IMG_7`."""
    matches = [_TILE_STEM.fullmatch(image.file.path.stem) for image in images]
    source_keys = [match and (match[1], image.file.size_wh) for match, image in zip(matches, images, strict=True)]
    tile_counts = Counter(source_keys)
    # A prefix that more than half of the images have is a numbering scheme, not a source image.
    return link_equal_keys(
        [key if key and tile_counts[key] <= len(images) / 2 else index for index, key in enumerate(source_keys)]
    )


def find_connected_components(node_count: int, links: Sequence[Link]) -> list[list[int]]:
    """Return the ascending node indices of each component, with the components ordered by their first index."""
    first_indices, second_indices = np.array(links, np.intp).reshape(-1, 2).T
    component_ids = label_connected_components(node_count, first_indices, second_indices)
    components = defaultdict(list)
    for index, component_id in enumerate(component_ids.tolist()):
        components[component_id].append(index)
    return list(components.values())
