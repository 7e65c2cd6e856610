"""What YOLO label files leave to other files: class names, keypoint layout, splits and the dataset's directory."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

import yaml

from drupe.datasets.builder import DatasetBuilder
from drupe.datasets.dataset import SPLITS
from drupe.datasets.file_index import FileIndex, parse_split_name, read_file_head
from drupe.datasets.formats.parsing import read_label_lines, read_label_text
from drupe.errors import DrupeError

YAML_SUFFIXES = (".yaml", ".yml")

_CLASS_LIST_FILES = ("classes.txt", "labels.txt", "_darknet.labels")
_STANDARD_STEMS = ("data", "dataset")
_NAMES_KEY = re.compile(r"""(^|[{,])\s*["']?names["']?\s*:""", re.MULTILINE)
_YAML_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True)
class YoloConfig:
    """The content of a `data.yaml`, or of a list of class names.

    Attributes:
        path: The file.
        class_names: The name of each class ID; empty if the file gives none.
        keypoint_value_count: How many values follow each box, according to `kpt_shape`.
        base_directory: The value of `path`.
        split_entries: Each split's directories and lists of images, as written.
    """

    path: Path
    class_names: dict[int, str] = field(default_factory=dict)
    keypoint_value_count: int | None = None
    base_directory: str = ""
    split_entries: dict[str, list[str]] = field(default_factory=dict)


def read_yaml_config(path: Path) -> YoloConfig:
    """Read a `data.yaml`. Every scalar stays text, so that `1.10`, `no` and `2024-13-45` are names like any other."""
    try:
        document = yaml.load(read_label_text(path), yaml.BaseLoader)  # constructs only strings, lists and dictionaries
    except (yaml.YAMLError, RecursionError) as error:
        raise DrupeError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(document, dict):
        raise DrupeError(f"{path}: must be a map with keys such as `names` and `train`")
    document = {key: value for key, value in document.items() if value not in _YAML_NULLS}
    names = document.get("names", [])
    name_by_id = {str(index): name for index, name in enumerate(names)} if isinstance(names, list) else names
    if not isinstance(name_by_id, dict) or not all(
        class_id.isdecimal() and isinstance(name, str) and name for class_id, name in name_by_id.items()
    ):
        raise DrupeError(f"{path}: `names` must be a list of names, or a map from numbers to names")
    match document.get("kpt_shape"):
        case None:
            keypoint_value_count = None
        case [str(keypoint_count), "2" | "3" as dimension] if keypoint_count.isdecimal():
            keypoint_value_count = int(keypoint_count) * int(dimension)
        case _:
            raise DrupeError(f"{path}: `kpt_shape` must be [keypoint count, 2 or 3]")
    split_entries = {}
    for split in SPLITS:
        entries = document.get(split, document.get("valid") if split == "val" else None)
        entries = entries if isinstance(entries, list) else [entries]
        split_entries[split] = [entry for entry in entries if isinstance(entry, str)]
    base_directory = document["path"] if isinstance(document.get("path"), str) else ""
    class_names = dict(sorted((int(class_id), name) for class_id, name in name_by_id.items()))
    return YoloConfig(path, class_names, keypoint_value_count, base_directory, split_entries)


def find_dataset_root(config: YoloConfig) -> Path:
    """Return the directory that holds the images of `config`: its own, unless the splits lie elsewhere."""
    directory = config.path.parent
    entries = [entry for entries in config.split_entries.values() for entry in entries]
    base_directory = Path(os.path.normpath(directory / config.base_directory.replace("\\", "/")))
    paths = [Path(os.path.normpath(base_directory.absolute() / entry.replace("\\", "/"))) for entry in entries]
    if not all(map(os.path.exists, [base_directory, *paths])):
        return directory
    if all(path.is_relative_to(os.path.normpath(base_directory.absolute())) for path in paths):
        return base_directory
    # The labels are beside each `images` directory.
    roots = [next((part.parent for part in (path, *path.parents) if part.name == "images"), path) for path in paths]
    return Path(os.path.commonpath([root if root.is_dir() else root.parent for root in roots]))


def read_configs(file_index: FileIndex) -> list[YoloConfig]:
    """Return the named YAML file or else those that have `names`, followed by the lists of class names."""
    if file_index.config_path:
        configs = [read_yaml_config(file_index.config_path)]
    else:
        paths = [path for path in file_index.find_by_suffix(*YAML_SUFFIXES) if _NAMES_KEY.search(read_file_head(path))]
        standard_directories = {path.parent for path in paths if path.stem.lower() in _STANDARD_STEMS}
        paths = [
            path for path in paths if path.stem.lower() in _STANDARD_STEMS or path.parent not in standard_directories
        ]
        configs = [config for config in map(read_yaml_config, paths) if config.class_names]
    if not (file_index.config_path and configs[0].class_names):
        for path in file_index.paths:
            if path.name.lower() in _CLASS_LIST_FILES or path.suffix == ".names":
                configs.append(YoloConfig(path, dict(enumerate(filter(None, read_label_lines(path))))))
    return configs


def select_config(configs: list[YoloConfig], label_directory: Path) -> YoloConfig | None:
    """Return the nearest YAML file or, if no such file names the classes, the nearest list of class names.

    Raises:
        DrupeError: Two files have an equal claim, and disagree.
    """
    yaml_config, class_list = (
        _select_nearest([config for config in configs if bool(config.split_entries) == is_yaml], label_directory)
        for is_yaml in (True, False)
    )
    if not yaml_config or not class_list:
        return yaml_config or class_list
    if not yaml_config.class_names:
        return YoloConfig(class_list.path, class_list.class_names, yaml_config.keypoint_value_count)
    if label_directory.is_relative_to(class_list.path.parent):
        if not label_directory.is_relative_to(yaml_config.path.parent):
            return class_list
        id_by_name = {name.casefold(): class_id for class_id, name in yaml_config.class_names.items()}
        if any(id_by_name.get(name.casefold(), key) != key for key, name in class_list.class_names.items()):
            raise DrupeError(_describe_conflict(yaml_config, class_list))
    return yaml_config


def read_split_assignments(builder: DatasetBuilder, configs: list[YoloConfig]) -> tuple[dict[Path, str], bool]:
    """Map to splits the directories that `configs` name, and the images that lists such as `val.txt` name.

    Returns:
        The map, and whether it defines the whole dataset, as it does if every entry of a named YAML file exists.
    """
    file_index = builder.file_index
    split_by_path: dict[Path, str] = {}
    split_by_list_path: dict[Path, str | None] = {}
    paths = []
    for config in configs:
        directory = file_index.root if file_index.config_path else config.path.parent
        for split, entries in config.split_entries.items():
            for entry in entries:
                path = _resolve_entry(directory, config, entry) or _resolve_entry(file_index.root, config, entry)
                paths.append(path)
                if path:
                    (split_by_list_path if path.is_file() else split_by_path).setdefault(path, split)
    is_complete = bool(file_index.config_path and paths and all(paths))
    has_yaml = any(config.split_entries for config in configs)
    for path in [] if is_complete else file_index.find_by_suffix(".txt"):
        if (has_yaml or path.parent == file_index.root) and not file_index.has_image(path.stem):
            split_by_list_path.setdefault(path, parse_split_name([path.stem]))
    for list_path, list_split in split_by_list_path.items():
        if list_split:
            with builder.skip_on_error(list_path):
                for line in read_label_lines(list_path):
                    if file_index.has_image(PureWindowsPath(line).stem):
                        split_by_path.setdefault(file_index.resolve_image(list_path, line), list_split)
    return split_by_path, is_complete


def _select_nearest(configs: list[YoloConfig], label_directory: Path) -> YoloConfig | None:
    def compute_distance(config: YoloConfig) -> tuple[int, bool]:
        directory = config.path.parent
        shared_part_count = sum(map(label_directory.is_relative_to, (directory, *directory.parents)))
        return -shared_part_count, not label_directory.is_relative_to(directory)

    nearest = min(configs, key=compute_distance, default=None)
    for config in configs:
        is_tied = nearest and compute_distance(config) == compute_distance(nearest)
        if nearest and is_tied and config.class_names != nearest.class_names:
            raise DrupeError(_describe_conflict(nearest, config))
    return nearest


def _describe_conflict(first: YoloConfig, second: YoloConfig) -> str:
    return (
        f"{first.path} and {second.path} give different class names; "
        "pass the right YAML file instead of the directory, or remove the wrong file"
    )


def _resolve_entry(directory: Path, config: YoloConfig, entry: str) -> Path | None:
    """Return the path `entry` if it exists below `directory`, or else its longest suffix that does.

    Exported configurations often have a superfluous `../`, or an absolute path on another machine.
    """
    path = Path(os.path.normpath(config.path.parent.absolute() / config.base_directory / entry))
    absolute_directory = Path(os.path.normpath(directory.absolute()))
    if path.is_relative_to(absolute_directory) and os.path.lexists(path):
        return directory / path.relative_to(absolute_directory)
    parts = [
        part for part in PureWindowsPath(config.base_directory, entry).parts if part.strip("./\\") and ":" not in part
    ]
    candidates = (directory.joinpath(*parts[start:]) for start in range(len(parts)))
    return next(filter(os.path.exists, candidates), None)
