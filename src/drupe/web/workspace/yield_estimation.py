"""Yield estimation from the counts, corrections and measurements in a workspace."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import date

from drupe.errors import DrupeError
from drupe.i18n import Message
from drupe.survey.blocks import Block, estimate_mean_weight
from drupe.survey.corrections import ReviewedRecord, select_consistent_counts
from drupe.survey.crops import normalize_crop
from drupe.survey.estimation import HarvestAdjustment, Survey, estimate_from_trees
from drupe.survey.grades import parse_grades
from drupe.survey.harvest import FruitMeasurements
from drupe.survey.records import DEFAULT_BLOCK, SurveyRecord, normalize_label
from drupe.survey.size_distribution import MIN_SIZED_FRUIT
from drupe.survey.size_samples import SizedFruit
from drupe.survey.trees import assemble_trees
from drupe.web.workspace.database import WorkspaceSettings
from drupe.web.workspace.errors import hide_library_reason
from drupe.web.workspace.file_repository import FileRepository, StoredFile
from drupe.web.workspace.model_registry import ModelRegistry, TrainingRecord
from drupe.web.workspace.survey_repository import BlockAttributes, SampledTree, SurveyRepository


def estimate_workspace_yield(
    surveys: SurveyRepository, models: ModelRegistry, all_surveys: Iterable[SurveyRepository] = ()
) -> Survey:
    """Estimate the yield of each block that has sampled trees.

    Args:
        surveys: The survey to estimate.
        models: Provides the selected model's crop and training record.
        all_surveys: The surveys of the work folder. The earlier ones of the same farm are included if that is enabled.

    Raises:
        DrupeError: If an input is missing. The message tells the user which one.
    """
    files = surveys.files
    with files.workspace.begin_transaction():
        stored_files, settings = files.list_files(), files.workspace.read_settings()
        sampled_trees = surveys.list_trees(stored_files)
        attributes_by_key = surveys.read_blocks(sampled_trees)
    if not sampled_trees:
        raise DrupeError(Message("no photo has been assigned to a tree yet"))
    repositories = [files] * len(sampled_trees)  # of each tree
    for earlier_survey in _select_earlier_surveys(settings, all_surveys):
        earlier_trees = earlier_survey.list_trees(earlier_survey.files.list_files())
        sampled_trees += [tree for tree in earlier_trees if tree.name.key[0] in attributes_by_key]
        repositories += [earlier_survey.files] * (len(sampled_trees) - len(repositories))
    if any(file.is_pending for tree in sampled_trees for file in tree.files):
        raise DrupeError(Message("some photos have not been counted yet"))
    detector = models.try_load_detector(settings.model_name)
    crop = normalize_crop(detector.classes[0]) if detector and len(detector.classes) == 1 else ""
    blocks = {key: _create_block(attributes, crop) for key, attributes in attributes_by_key.items()}
    sizes = [fruit for key, attributes in attributes_by_key.items() for fruit in _list_sized_fruit(key, attributes)]

    notes: list[str] = []
    if unassigned_count := sum(not file.tree for file in stored_files):
        notes.append(
            Message("Files that are not assigned to a tree, and were not used: {count}.", count=unassigned_count)
        )
    if training_record := models.read_training_record(settings.model_name):
        sampled_trees = _substitute_reference_counts(sampled_trees, training_record, settings.borrow_factor, notes)
    reviewed_records = [
        record
        for repository, tree in zip(repositories, sampled_trees, strict=True)
        for record in _create_records(repository, tree)
    ]
    records = select_consistent_counts(reviewed_records, settings.borrow_factor, notes)
    trees = assemble_trees(records, None, None, notes, lambda progress: None)
    adjustment = HarvestAdjustment(settings.drop_percent, settings.growth_percent)
    return estimate_from_trees(trees, blocks, notes, settings.borrow_factor, adjustment, FruitMeasurements(sizes))


def _select_earlier_surveys(settings: WorkspaceSettings, surveys: Iterable[SurveyRepository]) -> list[SurveyRepository]:
    if not settings.includes_earlier_surveys:
        return []
    if not settings.date:
        raise DrupeError(Message("a comparison with earlier surveys needs the date of the photos"))
    earlier_surveys = []
    for survey in surveys:
        other = survey.files.workspace.read_settings()
        if "" < other.date < settings.date and normalize_label(other.farm_name) == normalize_label(settings.farm_name):
            if other.model_name != settings.model_name:  # its bias would appear as a change of the crop
                raise DrupeError(Message("the survey of {date} must be counted with the same model", date=other.date))
            earlier_surveys.append(survey)
    return earlier_surveys


def _list_sized_fruit(block_key: str, attributes: BlockAttributes) -> list[SizedFruit]:
    """Return the weighed fruit for grades in grams, and otherwise the fruit whose diameter was measured."""
    grades = parse_grades(attributes.grades)
    if grades and grades[0].unit == "g":
        fruits = [SizedFruit(block_key, None, None, grams) for grams in attributes.fruit_weights_g]
    else:
        fruits = [SizedFruit(block_key, None, diameter_mm, None) for diameter_mm in attributes.diameters_mm]
    if (grades or fruits) and len(fruits) < MIN_SIZED_FRUIT:
        raise DrupeError(
            Message("sizes and grades need {count} or more measured fruit in a block", count=MIN_SIZED_FRUIT)
        )
    return fruits


def _substitute_reference_counts(
    trees: list[SampledTree], record: TrainingRecord, borrow_factor: bool, notes: list[str]
) -> list[SampledTree]:
    """Use the reference model's counts for all trees that share a factor with a training image.

    A model has a higher recall on its training images, so a factor that is fitted on them is too low for the others.
    A group whose images are all reviewed is left as it is, because the model's counts do not enter its estimate.
    """

    def get_group(tree: SampledTree) -> str:
        return "" if borrow_factor else tree.name.key[0]

    def substitute_count(file: StoredFile) -> StoredFile:
        if file.reference_count is None and not file.error:
            raise DrupeError(Message("some photos have not been counted yet"))
        corrected_count = file.corrected_count if file.is_reviewed else file.reference_count
        return replace(file, predicted_count=file.reference_count, corrected_count=corrected_count)

    digests = set(record.digests)
    groups = {get_group(tree) for tree in trees for file in tree.files if file.digest in digests}
    groups &= {get_group(tree) for tree in trees for file in tree.files if not file.is_reviewed and not file.error}
    if groups:
        notes.append(
            Message(
                "Blocks with photos that the model was trained on use the counts of the bundled model {name}, until "
                "all of their photos are checked. The trained model's counts would bias the factor.",
                name=record.reference_model,
            )
        )
    return [
        replace(tree, files=list(map(substitute_count, tree.files))) if get_group(tree) in groups else tree
        for tree in trees
    ]


def _create_block(attributes: BlockAttributes, crop: str) -> Block:
    if not attributes.tree_count:
        if attributes.name == DEFAULT_BLOCK:
            raise DrupeError(Message("the number of bearing trees is missing"))
        raise DrupeError(Message("block {block}: the number of bearing trees is missing", block=attributes.name))
    mean_weight_g = estimate_mean_weight(attributes.fruit_weights_g, f"block {attributes.name}")
    return Block(
        attributes.name,
        attributes.tree_count,
        attributes.area_ha,
        mean_weight_g,
        crop=crop,
        grades=parse_grades(attributes.grades),
    )


def _create_records(files: FileRepository, tree: SampledTree) -> list[ReviewedRecord]:
    date_text = files.workspace.read_settings().date
    return [
        _create_record(files, tree, file, date.fromisoformat(date_text) if date_text else None) for file in tree.files
    ]


def _create_record(
    files: FileRepository, tree: SampledTree, file: StoredFile, survey_date: date | None
) -> ReviewedRecord:
    record = SurveyRecord(
        file.name,
        tree.name,
        file=files.get_path(file),
        visible_count=file.predicted_count or 0,
        manual_count=tree.manual_count,
        position=None if file.latitude is None or file.longitude is None else (file.latitude, file.longitude),
        is_model_count=True,
        date=survey_date,
        stage_counts=tuple(file.stage_counts) if file.stage_counts else None,
        error=file.error and hide_library_reason(file.error),
    )
    return ReviewedRecord(record, file.corrected_count or 0, file.is_reviewed)
