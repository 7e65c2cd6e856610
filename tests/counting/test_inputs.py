import pytest
from support import create_texture, save_image, save_text

from drupe.counting.inputs import find_inputs, list_inputs
from drupe.counting.result_cache import open_result_cache
from drupe.counting.results import FileCount


@pytest.mark.parametrize("source_names", [["."], ["tree-edited.jpg", "tree.jpg"], ["tree-edited.jpg", "."]])
def test_count_names_the_files_that_it_folds(tmp_path, run_command, stub_runtime, source_names):
    for name in ("tree.jpg", "tree-edited.jpg"):
        save_image(tmp_path / name, create_texture(0))
    result = run_command("count", *(tmp_path / name for name in source_names), "--fruit", "litchi", "--json")
    assert result.status == 0
    (entry,) = result.json["files"]
    assert (entry["path"], entry["duplicates"]) == (str(tmp_path / "tree.jpg"), [str(tmp_path / "tree-edited.jpg")])


@pytest.mark.parametrize("is_directory", [False, True])
def test_list_inputs_lists_or_reports_every_camera_file(tmp_path, is_directory):
    names = ["a.flv", "b.gpr", "c.insv", "d.mpeg", "e.PEF", "f.ts", "g.lrv"]
    paths = [save_text(tmp_path / name, "content") for name in names]
    listing = list_inputs([tmp_path] if is_directory else paths)
    assert [file.path.name for file in listing.files] == ["a.flv", "d.mpeg", "f.ts"]
    assert [failure.path.name for failure in listing.failures] == ["b.gpr", "c.insv", "e.PEF", "g.lrv"]


def test_cached_count_is_stale_after_a_later_chapter_changes(tmp_path):
    def count_pending_inputs():
        with open_result_cache(tmp_path, "key") as cache:
            cache.register_inputs(find_inputs([tmp_path]), require_result_files=False)
            inputs = list(cache.iter_pending_inputs())
            for input_file in inputs:
                cache.record_count(FileCount(input_file, (1, 1), {"litchi": 1}))
            return [input_file.continuation_paths for input_file in inputs]

    save_text(tmp_path / "GX010001.MP4", "first")
    assert count_pending_inputs() == [()]
    second_path = save_text(tmp_path / "GX020001.MP4", "second")
    assert count_pending_inputs() == [(second_path,)]
    assert count_pending_inputs() == []
    save_text(second_path, "copied again")
    assert count_pending_inputs() == [(second_path,)]


def test_count_names_the_other_files_of_a_failed_capture(tmp_path, run_command, stub_runtime):
    save_text(tmp_path / "tree.jpg", "damaged")
    save_text(tmp_path / "tree.dng", "raw")
    (failure,) = run_command("count", tmp_path, "--fruit", "litchi", "--json").json["failed"]
    assert failure["error"].endswith("also not counted: tree.dng")
