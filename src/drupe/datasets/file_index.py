"""An index of a dataset's files, which resolves label files to images."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from drupe.errors import DrupeError
from drupe.io.table_reader import MAX_TABLE_BYTES
from drupe.io.workbook_reader import WORKBOOK_ERRORS, read_worksheets
from drupe.media.file_discovery import has_image_suffix, walk_files

_SPLIT_BY_WORD = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_SNIFF_BYTES = 500_000  # how much of a file is searched for a format's keywords
_SNIFF_ROW_COUNT = 50  # of each sheet of a workbook
_MASK_DIRECTORIES = {"masks", "mask", "segmentationobject", "segmentationclass"}
_LABEL_DIRECTORIES = {"labels", "label", "annotations", "gt", "ground_truth", "segmentation", "instances"}
_MASK_SUFFIX = re.compile(r"[_-](mask|seg|label|instance|gt)s?$")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio adds it to the name of an uploaded file
_CONTENT_TYPE_DIRECTORIES = {"images", "labels", "annotations", "jpegimages"}


class FileIndex:
    """The files below `root`. Labels resolve only to indexed images, so a label file cannot refer outside `root`.

    Attributes:
        root: The dataset's directory.
        config_path: The YAML file that the user named instead of the directory, if any.
        column_by_header: The column name that the user gave for each normalized header of a label table.
        paths: All visible files.
        mask_paths: Images below a `masks` directory, and PNG files such as `7_mask.png` or `labels/7.png` for `7.jpg`.
        image_paths: The other images, except depth maps.
    """

    def __init__(
        self, root: Path, config_path: Path | None = None, column_by_header: Mapping[str, str] | None = None
    ) -> None:
        self.root = root
        self.config_path = config_path
        self.column_by_header = column_by_header or {}
        self.paths = list(walk_files(root, _raise_read_error))
        raster_paths = [path for path in self.paths if has_image_suffix(path)]
        depth_paths = [path for path in raster_paths if path.stem.lower().endswith("_depth")]
        self.mask_paths = self._find_masks(raster_paths)
        self.image_paths = sorted(set(raster_paths).difference(self.mask_paths, depth_paths))
        self._images_by_stem: dict[str, list[Path]] = defaultdict(list)
        self._images_by_layout_key = defaultdict(list)
        for path in self.image_paths:
            self._images_by_stem[_normalize_name(path.stem)].append(path)
            self._images_by_layout_key[_get_layout_key(path.relative_to(root).parts[:-1], path.stem)].append(path)

    def find_by_suffix(self, *suffixes: str) -> list[Path]:
        """Return the files that have one of the lower-case `suffixes`, first those with exactly an image's stem."""
        paths = [path for path in self.paths if path.suffix.lower() in suffixes]
        return sorted(paths, key=lambda path: _normalize_name(path.stem) not in self._images_by_stem)

    def find_by_content(self, suffix: str, *keywords: str) -> list[Path]:
        """Return the files with `suffix` whose `read_file_head` contains one of the lower-case `keywords`."""
        paths = self.find_by_suffix(suffix)
        return [path for path in paths if any(map(read_file_head(path).__contains__, keywords))]

    def find_images(self, name: str) -> list[Path]:
        """Return the images with the stem `name`, ignoring case.

        If there is none, `name` may also have an image suffix, percent-encoding, Label Studio's prefix or `_mask`.
        """
        name = _normalize_name(name)
        if name in self._images_by_stem:
            return self._images_by_stem[name]
        stem = name.rpartition(".")[0] if has_image_suffix(Path(name)) else name
        decoded_stem = _normalize_name(unquote(stem))
        original_stem = PureWindowsPath(_UPLOAD_PREFIX.sub("", decoded_stem)).name
        stems = (stem, decoded_stem, original_stem, _MASK_SUFFIX.sub("", stem))
        return next(filter(None, map(self._images_by_stem.get, stems)), [])

    def has_image(self, name: str) -> bool:
        """Return whether `find_images` finds an image."""
        return bool(self.find_images(name))

    def resolve_image(self, label_path: Path, reference: str | None = None) -> Path:
        """Return the path of the image that a label refers to.

        Of several images with the same stem, the one whose path best matches `reference` and `label_path` is chosen.

        Args:
            label_path: The label file, which must be below `root`.
            reference: The image's name or path as the label file gives it; by default the label file's own stem.

        Raises:
            DrupeError: No image matches, or two match equally well.
        """
        reference_path = PureWindowsPath(reference or label_path.name)  # accepts both path separators
        has_suffix = reference is None or has_image_suffix(Path(reference_path.name))
        stem = reference_path.stem if has_suffix else reference_path.name
        candidates = self.find_images(stem)
        if not candidates:
            raise DrupeError(f"{label_path}: no photo named {stem!r} in {self.root}")
        if len(candidates) == 1:
            return candidates[0]
        directories = reference_path.parts[:-1] or label_path.relative_to(self.root).parts[:-1]
        if len(matches := self._images_by_layout_key.get(_get_layout_key(directories, candidates[0].stem), [])) == 1:
            return matches[0]

        def score_candidate(image_path: Path) -> tuple[int, bool, int, bool]:
            directory_names = self._get_directory_names(image_path)
            return (
                len(directory_names & {_normalize_name(part) for part in reference_path.parts}),
                self.infer_split(image_path) == self.infer_split(label_path, use_file_name=reference is not None),
                -len(directory_names ^ self._get_directory_names(label_path)),
                image_path.suffix.lower() == reference_path.suffix.lower(),
            )

        best, second_best = sorted(candidates, key=score_candidate, reverse=True)[:2]
        if score_candidate(best) == score_candidate(second_best):
            raise DrupeError(f"{label_path}: could belong to {best} or to {second_best}")
        return best

    def infer_split(self, path: Path, *, use_file_name: bool = False) -> str | None:
        """Return the split named by the innermost part of `path` that names one, such as `valid` or `train2017`."""
        parts = path.relative_to(self.root).parts
        return parse_split_name(reversed(parts if use_file_name else parts[:-1]))

    def _find_masks(self, raster_paths: list[Path]) -> list[Path]:
        directory_names = {path: self._get_directory_names(path) for path in raster_paths}
        mask_paths = {path for path in raster_paths if _MASK_DIRECTORIES & directory_names[path]}
        candidates = {
            path
            for path in raster_paths
            if path.suffix.lower() == ".png"
            and (_LABEL_DIRECTORIES & directory_names[path] or _MASK_SUFFIX.search(path.stem.lower()))
        }
        stems = {_normalize_name(path.stem) for path in set(raster_paths) - mask_paths - candidates}
        mask_paths |= {path for path in candidates if _MASK_SUFFIX.sub("", _normalize_name(path.stem)) in stems}
        return [path for path in raster_paths if path in mask_paths]

    def _get_directory_names(self, path: Path) -> set[str]:
        return {_normalize_name(part) for part in path.relative_to(self.root).parts[:-1]}


def read_file_head(path: Path) -> str:
    """Return the start of a text file or workbook in lower case, to detect its format; empty if it is unreadable.

    The ASCII characters of any encoding are kept, so that the format's reader is the one to reject the encoding.
    """
    try:
        if not path.is_file():
            return ""
        if path.suffix.lower() == ".xlsx":
            sheets = read_worksheets(path, MAX_TABLE_BYTES)
            rows = (cells for sheet in sheets for _, cells in islice(sheet.rows, _SNIFF_ROW_COUNT))
            return "\n".join(map("\t".join, rows)).lower()
        with path.open("rb") as file:
            head = file.read(_SNIFF_BYTES)
    except (DrupeError, OSError, ValueError, SyntaxError, *WORKBOOK_ERRORS):
        return ""
    return head.replace(b"\0", b"").replace(b"\r", b"\n").decode("utf-8-sig", "ignore").lower()


def parse_split_name(names: Iterable[str]) -> str | None:
    """Return "train", "val" or "test" for the first word in `names` that denotes a split, or None."""
    words = (word for name in names for word in re.findall("[a-z]+", name.lower()))
    return next((_SPLIT_BY_WORD[word] for word in words if word in _SPLIT_BY_WORD), None)


def _get_layout_key(directories: Iterable[str], stem: str) -> tuple[str, ...]:
    """Return a key that is equal for parallel paths such as `images/val/1.jpg` and `labels/val/1.txt`."""
    names = (name for name in map(_normalize_name, directories) if name not in _CONTENT_TYPE_DIRECTORIES)
    return (*names, _normalize_name(stem))


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _raise_read_error(error: OSError) -> None:
    raise DrupeError(f"{error.filename}: cannot be read: {error.strerror}")
