"""The paths of ROS bags. This module does not import `rosbags`."""

import os
from pathlib import Path
from urllib.parse import quote

from drupe.media.file_discovery import natural_sort_key

_ROS2_SUFFIXES = {".mcap", ".db3"}
_ROS1_SUFFIX = ".bag"


class UriQuotedPath(Path):
    """`rosbags` formats its database's path into a `file:` URI, where #, ? and % must be percent-encoded."""

    def __format__(self, format_spec: str) -> str:
        return quote(os.fsencode(self))


def find_bag_files(path: Path) -> list[Path]:
    """Return the paths to open for the bag at `path`, or an empty list if it is not a bag.

    A recorder that is killed leaves no metadata.yaml, so the directory's storage files are then read directly.
    """
    if path.is_file():
        return [path] if path.suffix.lower() in {*_ROS2_SUFFIXES, _ROS1_SUFFIX} else []
    metadata_path = path / "metadata.yaml"
    if metadata_path.is_file() and metadata_path.stat().st_size:
        return [path]
    file_paths = (file_path for file_path in path.glob("[!.]*") if file_path.suffix.lower() in _ROS2_SUFFIXES)
    return sorted(file_paths, key=natural_sort_key)
