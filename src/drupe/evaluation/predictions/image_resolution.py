"""Finding the image that each file name or image ID in the predictions refers to."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from drupe.datasets.dataset import Dataset
from drupe.datasets.file_index import FileIndex
from drupe.datasets.shapes import fold_name
from drupe.errors import DrupeError
from drupe.evaluation.predictions.geometry import count_overlaps, is_decisively_greater
from drupe.evaluation.predictions.ground_truth_ids import CocoIds
from drupe.evaluation.predictions.prediction_set import ImageReference, PredictionSet
from drupe.media.file_discovery import has_image_suffix

_MAX_LISTED_NAMES = 5


class ImageResolution(NamedTuple):
    """One interpretation of the predictions' image references.

    Attributes:
        paths_by_reference: The images that each reference may mean. There is none if a COCO file lists an image that is
            missing. A reference that means nothing is absent.
        coco_ids: The COCO file whose image IDs they are, or None if they are file names.
    """

    paths_by_reference: dict[ImageReference, list[Path]]
    coco_ids: CocoIds | None = None

    def get_paths(self) -> dict[ImageReference, Path]:
        """Return the image of each reference that has one."""
        return {reference: paths[0] for reference, paths in self.paths_by_reference.items() if paths}


def resolve_images(
    predictions: PredictionSet,
    dataset: Dataset,
    evaluated_paths: Collection[Path],
    file_index: FileIndex,
    coco_ids: Sequence[CocoIds],
) -> ImageResolution:
    """Select the interpretation of the image references.

    An `image_id` may be an ID in any of the data set's COCO files, or a file's stem, and a name may occur in several
    splits. If that leaves a choice, it is made by the overlap of the boxes with the labels, and else by the split.

    Raises:
        DrupeError: A reference matches no image or several, or two match the same one.
    """
    references = list(predictions.boxes_by_image)
    candidates = [_resolve_by_id(references, ids) for ids in coco_ids if predictions.has_image_ids]
    candidates += _resolve_by_name(references, dataset, evaluated_paths, file_index)
    closest = max(candidates, key=lambda candidate: len(candidate.paths_by_reference))
    if unknown_references := [reference for reference in references if reference not in closest.paths_by_reference]:
        raise DrupeError(
            f"{predictions.path}: {dataset.root} has no photo for {list_names(unknown_references)}"
            + (". An image_id must be a photo's name, or its ID in the data's COCO file" * predictions.has_image_ids)
        )
    distinct_candidates: list[ImageResolution] = []
    for candidate in candidates:
        is_new = all(candidate.paths_by_reference != other.paths_by_reference for other in distinct_candidates)
        if is_new and len(candidate.paths_by_reference) == len(references):
            distinct_candidates.append(candidate)
    resolution = _select_resolution(predictions, dataset, evaluated_paths, distinct_candidates)
    _validate_one_to_one(predictions, resolution)
    return resolution


def list_names(names: Sequence[object]) -> str:
    """Join the first few of `names` for a message, and say how many more there are."""
    remainder = f" and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
    return ", ".join(map(str, names[:_MAX_LISTED_NAMES])) + remainder


def _resolve_by_id(references: Iterable[ImageReference], coco_ids: CocoIds) -> ImageResolution:
    paths = coco_ids.image_path_by_id
    return ImageResolution(
        {key: [path] if (path := paths[key]) else [] for key in references if key in paths}, coco_ids
    )


def _resolve_by_name(
    references: Iterable[ImageReference], dataset: Dataset, evaluated_paths: Collection[Path], file_index: FileIndex
) -> list[ImageResolution]:
    """Return an interpretation for the evaluated images and for each split, which wins where a name is in several."""
    paths_by_key: dict[ImageReference, list[Path]] = defaultdict(list)
    for path in dict.fromkeys([*(image.file.path for image in dataset.images), *file_index.image_paths]):
        paths_by_key[fold_name(path.stem)].append(path)
        if path.stem.isdecimal():  # Ultralytics writes 7 for 007.jpg
            paths_by_key[int(path.stem)].append(path)
    matches = {key: paths for key in references if (paths := _find_by_name(key, paths_by_key, dataset.root))}
    splits = [{image.file.path for image in images} for images in dataset.group_by_split().values()]
    return [
        ImageResolution({key: [path for path in paths if path in subset] or paths for key, paths in matches.items()})
        for subset in (evaluated_paths, *splits)
    ]


def _find_by_name(reference: ImageReference, paths_by_key: dict[ImageReference, list[Path]], root: Path) -> list[Path]:
    """Of the images with the reference's stem, return those that agree best with its directories and suffix."""
    if isinstance(reference, int):
        return paths_by_key.get(reference, [])
    *directories, name = PureWindowsPath(fold_name(reference)).parts or ("",)  # accepts both path separators
    stem = name.rpartition(".")[0] if has_image_suffix(Path(name)) else name
    agreement_by_path = {
        path: (
            len({*map(fold_name, path.relative_to(root).parts[:-1])}.intersection(directories)),
            fold_name(path.name) == name,
        )
        for path in paths_by_key.get(stem) or paths_by_key.get(name, [])
    }
    return [path for path, agreement in agreement_by_path.items() if agreement == max(agreement_by_path.values())]


def _select_resolution(
    predictions: PredictionSet, dataset: Dataset, evaluated_paths: Collection[Path], candidates: list[ImageResolution]
) -> ImageResolution:
    if len(candidates) == 1:
        return candidates[0]
    image_by_path = {image.file.path: image for image in dataset.images}
    overlap_counts = [
        count_overlaps(predictions, {key: image_by_path[path] for key, path in paths.items() if path in image_by_path})
        for paths in map(ImageResolution.get_paths, candidates)
    ]
    plausible_candidates = [
        candidate
        for candidate, overlap_count in zip(candidates, overlap_counts, strict=True)
        if not is_decisively_greater(max(overlap_counts), [overlap_count])
    ]
    evaluated_counts = [
        sum(path in evaluated_paths for path in candidate.get_paths().values()) for candidate in plausible_candidates
    ]
    first, *others = (
        candidate
        for candidate, evaluated_count in zip(plausible_candidates, evaluated_counts, strict=True)
        if evaluated_count == max(evaluated_counts)
    )
    for other in others[:1]:
        key = next(key for key, paths in first.paths_by_reference.items() if paths != other.paths_by_reference[key])
        raise _create_ambiguity_error(predictions, key, first.paths_by_reference[key] + other.paths_by_reference[key])
    return first


def _validate_one_to_one(predictions: PredictionSet, resolution: ImageResolution) -> None:
    reference_by_path: dict[Path, ImageReference] = {}
    for reference, paths in resolution.paths_by_reference.items():
        if len(paths) > 1:
            raise _create_ambiguity_error(predictions, reference, paths)
        if paths and (other_reference := reference_by_path.setdefault(paths[0], reference)) != reference:
            raise DrupeError(f"{predictions.path}: both {other_reference} and {reference} are for {paths[0]}")


def _create_ambiguity_error(predictions: PredictionSet, reference: ImageReference, paths: list[Path]) -> DrupeError:
    advice = "add a file_name to each result" if predictions.has_image_ids else "name its folder too, or give --split"
    choices = " or ".join(map(str, list(dict.fromkeys(paths))[:2]))
    return DrupeError(f"{predictions.path}: {reference} could be {choices}; {advice}")
