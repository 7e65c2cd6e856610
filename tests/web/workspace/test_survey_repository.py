from contextlib import closing

import pytest

from drupe.media.exif import CaptureMetadata
from drupe.web.workspace.annotations import Annotation
from drupe.web.workspace.database import Workspace, WorkspaceSettings
from drupe.web.workspace.downloads import encode_count_table
from drupe.web.workspace.file_repository import FileRepository
from drupe.web.workspace.survey_repository import SurveyRepository, create_tree_name


@pytest.fixture
def files(tmp_path):
    with closing(Workspace(tmp_path)) as workspace:
        yield FileRepository(workspace)


@pytest.fixture
def surveys(files):
    return SurveyRepository(files)


def add_files(files, *names):
    path = files.workspace.temporary_directory / "upload"
    for name in names:
        path.write_text(name)
        files.add_file(path, name, suffix=".jpg", is_video=False, size_wh=(1, 1), metadata=CaptureMetadata())


def list_tree_labels(files):
    return [(file.block, file.row, file.tree) for file in files.list_files()]


@pytest.mark.parametrize(
    ("names", "expected_labels"),
    [
        (["7/a.jpg", "b.jpg"], [("", "", "7"), ("", "", "")]),
        (["A/1/a.jpg", "A/2/b.jpg"], [("A", "", "1"), ("A", "", "2")]),
        (["farm/A/1/a.jpg", "farm/B/2/b.jpg"], [("A", "", "1"), ("B", "", "2")]),
        (["A/3/1/a.jpg", "B/4/2/b.jpg"], [("A", "3", "1"), ("B", "4", "2")]),
        (["North/1/1/a.jpg", "North/stray.jpg"], [("North", "1", "1"), ("", "", "")]),
        (["2026/farm/A/3/1/a.jpg"], [("A", "3", "1")]),
    ],
)
def test_assign_trees_by_directory_reads_the_layout(files, surveys, names, expected_labels):
    add_files(files, *names)
    surveys.assign_trees_by_directory()
    assert list_tree_labels(files) == expected_labels


def test_assign_trees_in_order_continues_the_numbering_in_natural_order(files, surveys):
    add_files(files, "a/07/first.jpg", "IMG_10.jpg", "IMG_9.jpg", "IMG_8.jpg")
    surveys.assign_trees_by_directory()
    surveys.assign_trees_in_order("A", views_per_tree=2)
    assert list_tree_labels(files)[1:] == [("A", "", "9"), ("A", "", "8"), ("A", "", "8")]


def test_clear_measurements_keeps_only_the_model_selection(files, surveys):
    add_files(files, "A/1/a.jpg")
    surveys.assign_trees_by_directory()
    surveys.set_manual_count(create_tree_name("a", "", "01"), 30)
    surveys.set_block_attribute("a", "trees", 100)
    files.queue_recount("mango")
    files.workspace.update_settings(drop_percent=5)
    (tree,) = surveys.list_trees(files.list_files())
    assert tree.manual_count == 30
    assert surveys.read_blocks([tree])["a"].tree_count == 100

    surveys.clear_measurements()
    (tree,) = surveys.list_trees(files.list_files())
    assert tree.manual_count is None
    assert surveys.read_blocks([tree])["a"].tree_count is None
    assert files.workspace.read_settings() == WorkspaceSettings("mango", generation=1)


def test_added_box_does_not_replace_its_neighbor_after_two_recounts(files):
    add_files(files, "a.jpg")
    neighbor = Annotation(xyxy=(0, 0, 0.5, 0.5), label="litchi")
    added = Annotation(xyxy=(0.2, 0, 0.7, 0.5), label="litchi", state="added")
    files.save_count(1, 0, count=1, predictions=[neighbor])
    files.save_corrections(1, 1, [neighbor, added], False)
    for predictions, expected_count in (([], 1), ([], 1), ([neighbor], 2), ([], 1)):
        files.save_count(1, 0, count=len(predictions), predictions=predictions)
        assert files.get_file(1).corrected_count == expected_count

    # Once the neighbor has been added too, its prediction must not count again.
    files.save_corrections(
        1, files.get_file(1).revision, [added, neighbor.model_copy(update={"state": "added"})], False
    )
    files.save_count(1, 0, count=1, predictions=[neighbor])
    assert files.get_file(1).corrected_count == 2


def test_count_table_omits_counts_of_the_previous_model(files):
    add_files(files, "a.jpg")
    files.save_count(1, 0, count=7)
    files.queue_recount("mango")
    assert encode_count_table(files).decode().splitlines()[1] == "a.jpg,,,,,,0,,,waiting to be counted"


def test_manual_count_follows_a_renamed_block_but_not_a_reassigned_image(files, surveys):
    add_files(files, "A/1/a.jpg", "A/2/a.jpg")
    surveys.assign_trees_by_directory()
    surveys.set_manual_count(create_tree_name("A", "", "1"), 30)
    for file_id, expected_count in ((1, None), (2, 30)):
        surveys.set_tree_field(file_id, "block", "B")
        (tree,) = (tree for tree in surveys.list_trees(files.list_files()) if tree.name.tree == "1")
        assert tree.manual_count == expected_count
