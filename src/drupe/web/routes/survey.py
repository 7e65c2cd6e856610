"""The page's routes for tree assignments, manual counts and block attributes. Numbers arrive as unparsed text."""

from typing import Annotated, Literal

from fastapi import APIRouter, Body
from pydantic import BaseModel, Field, StringConstraints

from drupe.errors import DrupeError
from drupe.i18n import Message
from drupe.survey.blocks import Block
from drupe.survey.dates import parse_date
from drupe.survey.records import TreeName
from drupe.web.form_parsing import (
    parse_fruit_weights,
    parse_number_field,
    parse_number_list,
    parse_percentage,
    validate_grades,
)
from drupe.web.idempotency import make_idempotent
from drupe.web.routes.files import FileId
from drupe.web.workspace.directory_layouts import DirectoryLayout, DirectoryRole, suggest_layouts
from drupe.web.workspace.file_repository import FileRepository, TreeField
from drupe.web.workspace.survey_repository import BlockAttribute, SurveyRepository, create_tree_name

Label = Annotated[str, StringConstraints(strip_whitespace=True, max_length=500)]


class TextInput(BaseModel):
    """The content of a text field."""

    text: str = Field(max_length=20_000)


class Labels(BaseModel):
    """The name of a tree, or of a block if `row` and `tree` are empty."""

    block: Label
    row: Label = ""
    tree: Label = ""

    @property
    def name(self) -> TreeName:
        return create_tree_name(self.block, self.row, self.tree)


class MeasurementInput(TextInput, Labels):
    """The content of a text field of a tree or block. `file` is one of its files, which finds it after a rename."""

    file: Annotated[int, Field(ge=1, lt=2**63)] | None = None


class PlanInput(TextInput, Labels):
    """A block to plan. `text` is its number of trees."""

    trees_per_row: Label = ""


def create_survey_router(files: FileRepository, surveys: SurveyRepository) -> APIRouter:
    """Create the routes that edit the survey, and the one that clears the workspace."""
    router, workspace = APIRouter(prefix="/work"), files.workspace
    apply_once = make_idempotent(workspace)

    @router.put("/files/{file_id}/name/{field}")
    @apply_once
    def set_tree_field(file_id: FileId, field: TreeField, text: Annotated[Label, Body(embed=True)]) -> None:
        surveys.set_tree_field(file_id, field, text.strip())

    @router.post("/assign/in-order")
    @apply_once
    def assign_trees_in_order(body: MeasurementInput) -> None:
        field_name = Message("the number of photos of each tree")
        views_per_tree = parse_number_field(body.text.strip() or "0", field_name, integer=True, positive=True)
        surveys.assign_trees_in_order(body.block, int(views_per_tree or 1))

    @router.get("/assign/by-folders")
    def get_directory_layouts() -> list[DirectoryLayout]:
        return suggest_layouts(files.list_files())

    @router.post("/assign/by-folders")
    @apply_once
    def assign_trees_by_directory(
        layouts: Annotated[list[list[DirectoryRole]] | None, Body(embed=True)] = None,
    ) -> None:
        surveys.assign_trees_by_directory(layouts)

    @router.post("/rename/block")
    @apply_once
    def rename_block(old: Labels, new: Labels) -> None:
        surveys.rename_block(old.name.block, new.name.block)

    @router.post("/rename/tree")
    @apply_once
    def rename_tree(old: Labels, new: Labels) -> None:
        surveys.rename_tree(old.name, new.name)

    @router.delete("/assign")
    @apply_once
    def clear_tree_assignments() -> None:
        surveys.clear_tree_assignments()

    @router.post("/plan")
    @apply_once
    def add_plan(body: PlanInput) -> None:
        tree_count = parse_number_field(body.text, Message("the number of trees"), integer=True, positive=True)
        row_length = parse_number_field(body.trees_per_row, Message("the number of trees"), integer=True, positive=True)
        if tree_count is None:
            raise DrupeError(Message("the number of bearing trees is missing"))
        surveys.plans.add_block(Block(body.name.block, int(tree_count)), int(row_length) if row_length else None)
        surveys.set_block_attribute(body.name.block, "trees", tree_count)

    @router.delete("/plan")
    @apply_once
    def clear_plan() -> None:
        surveys.plans.clear_trees()

    @router.put("/plan/{planned_tree_id}/hand-count")
    @apply_once
    def set_planned_manual_count(planned_tree_id: FileId, body: TextInput) -> None:
        if (name := surveys.plans.find_name(planned_tree_id)) is None:
            raise DrupeError(Message("the plan was cleared; type {text} as its tree's hand count", text=body.text))
        surveys.set_manual_count(name, parse_number_field(body.text, Message("the hand count"), integer=True))

    @router.put("/hand-count")
    @apply_once
    def set_manual_count(body: MeasurementInput) -> None:
        manual_count = parse_number_field(body.text, Message("the hand count"), integer=True)
        surveys.set_manual_count(surveys.resolve_name(body.name, body.file), manual_count)

    @router.put("/blocks/{attribute}")
    @apply_once
    def set_block_attribute(attribute: BlockAttribute, body: MeasurementInput) -> None:
        block = surveys.resolve_name(body.name, body.file).block
        surveys.set_block_attribute(block, attribute, _parse_block_attribute(attribute, body.text))

    @router.put("/outlook/{setting}")
    @apply_once
    def set_harvest_adjustment(setting: Literal["drop_percent", "growth_percent"], body: TextInput) -> None:
        percent = parse_percentage(body.text)
        if setting == "drop_percent" and percent >= 100:
            raise DrupeError(Message("drop must be under 100 percent"))
        workspace.update_settings(**{setting: percent})

    @router.put("/farm-name")
    @apply_once
    def set_farm_name(text: Annotated[Label, Body(embed=True)]) -> None:
        workspace.update_settings(farm_name=text.strip())

    @router.put("/date")
    @apply_once
    def set_date(text: Annotated[Label, Body(embed=True)]) -> None:
        workspace.update_settings(date=text and parse_date(text, "date").isoformat())

    @router.put("/earlier-surveys")
    @apply_once
    def set_includes_earlier_surveys(is_enabled: Annotated[bool, Body(alias="is_on", embed=True)]) -> None:
        workspace.update_settings(includes_earlier_surveys=is_enabled)

    @router.put("/borrow-factor")
    @apply_once
    def set_borrow_factor(is_enabled: Annotated[bool, Body(alias="is_on", embed=True)]) -> None:
        workspace.update_settings(borrow_factor=is_enabled)

    @router.delete("")
    @apply_once
    def clear_workspace() -> None:
        files.delete_files(files.list_files())
        surveys.clear_measurements()

    return router


def _parse_block_attribute(attribute: BlockAttribute, text: str) -> float | list[float] | str | None:
    match attribute:
        case "trees":
            return parse_number_field(text, Message("the number of trees"), integer=True, positive=True)
        case "area_ha":
            return parse_number_field(text, Message("the area"), positive=True)
        case "fruit_grams":
            return parse_fruit_weights(text)
        case "diameters_mm":
            return parse_number_list(text, Message("a fruit's diameter"))
        case "grades":
            return validate_grades(text)
