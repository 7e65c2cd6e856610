"""Resuming a count, and reusing its results."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from counting_support import (
    STUB_COMMAND,
    get_counts,
    record_detector_calls,
    save_canopy,
    save_numbered_images,
    start_process,
    wait_until,
)
from support import read_directory_contents, save_text

import drupe
from drupe.api.counting import count_files
from drupe.counting.result_cache import (
    _DECODER_REVISION,
    CACHE_FILE,
    FORMAT_VERSION,
    open_result_cache,
    read_cached_results,
)

pytestmark = pytest.mark.usefixtures("stub_runtime")

# Written by release 0.1.0. The cache's `real_path` values were then made relative to this directory.
RELEASE_DIRECTORY = Path(__file__).parents[1] / "fixtures/format-1/count"
MAX_PENDING_INPUTS = 7


@pytest.fixture
def detector_calls(monkeypatch):
    return record_detector_calls(monkeypatch)


@pytest.fixture
def run_count(tmp_path, run_command, detector_calls):
    """Count tmp_path/in into tmp_path/out. Afterwards, `detector_calls` holds the calls of that run."""

    def run(*options, fruit="litchi"):
        detector_calls.clear()
        return run_command("count", tmp_path / "in", "--fruit", fruit, "--out", tmp_path / "out", "--json", *options)

    return run


def test_count_resumes_after_kill(tmp_path, run_count, detector_calls):
    images, overlays = save_numbered_images(tmp_path / "in", 80), tmp_path / "out/overlays"
    process = start_process(*STUB_COMMAND, "count", images, "--fruit", "litchi", "--out", tmp_path / "out")
    wait_until((overlays / "0020.jpg").exists, process)
    process.kill()
    process.communicate()
    missing_count = 80 - len(list(overlays.glob("*.jpg")))
    assert missing_count > 0

    assert get_counts(run_count().json) == [1 + index % 5 for index in range(80)]
    assert missing_count <= len(detector_calls) <= missing_count + MAX_PENDING_INPUTS
    assert len(list(overlays.glob("*.jpg"))) == 80


def test_cache_recounts_only_when_result_files_are_newly_required(tmp_path, run_count, detector_calls):
    save_numbered_images(tmp_path / "in", 2)
    for options, expected_call_count in [(["--summary-only"], 2), (["--summary-only"], 0), ([], 2), ([], 0)]:
        assert get_counts(run_count(*options).json) == [1, 2]
        assert len(detector_calls) == expected_call_count
        assert (tmp_path / "out/overlays").exists() == (not options)


def test_cache_recounts_only_changed_inputs(tmp_path, run_count, detector_calls):
    images = save_numbered_images(tmp_path / "in", 5)
    run_count()
    shutil.copyfile(images / "0004.jpg", images / "0000.jpg")
    (images / "0001.jpg").unlink()
    (tmp_path / "out/overlays/0002.jpg").unlink()
    result = run_count()
    assert get_counts(result.json) == [5, 3, 4, 5]
    assert len(detector_calls) == 2
    assert "2 of 4 files are unchanged" in result.stderr


def test_cache_supplies_boxes_for_labels(tmp_path, run_count, detector_calls):
    save_canopy(tmp_path / "in/tree.jpg", 4)
    run_count()
    run_count("--labels", "yolo")
    assert detector_calls == []
    assert len((tmp_path / "out/labels/tree.txt").read_text().splitlines()) == 4


@pytest.mark.parametrize(
    ("options", "fruit"), [(("--confidence", 0.3), "litchi"), (("--region", "0,0,1,.5"), "litchi"), ((), "apple")]
)
def test_cache_is_invalidated_by_detector_options(tmp_path, run_count, detector_calls, options, fruit):
    save_canopy(tmp_path / "in/tree.jpg", 4)
    run_count()
    run_count(*options, fruit=fruit)
    assert len(detector_calls) == 1
    run_count()
    assert len(detector_calls) == 1


def test_cache_distinguishes_files_of_the_same_name(tmp_path):
    first, second = save_canopy(tmp_path / "a/tree.jpg", 1), save_canopy(tmp_path / "b/tree.jpg", 4)
    for path, expected in [(first, 1), (second, 4), (first, 1)]:
        assert count_files(path, "litchi", tmp_path / "out").total == expected
        assert json.loads((tmp_path / "out/boxes/tree.json").read_bytes())["count"] == expected


def test_estimate_reuses_counts_of_unchanged_images(tmp_path, run_command, run_count, detector_calls):
    images = save_numbered_images(tmp_path / "in", 5)
    rows = "".join(f"{index},in/{index:04}.jpg\n" for index in range(5))
    table = save_text(tmp_path / "trees.csv", f"tree,photo\n{rows}")
    command = ("estimate", table, "--trees", 50, "--fruit", "litchi", "--json")
    run_count("--summary-only")
    save_canopy(images / "0000.jpg", 9)
    detector_calls.clear()
    cached_blocks = run_command(*command, "--counts", tmp_path / "out").json["blocks"]
    assert len(detector_calls) == 1
    assert cached_blocks == run_command(*command).json["blocks"]
    assert run_command(*command, "--counts", images).status == 2


def test_read_cached_results_returns_the_recorded_count(tmp_path):
    path, detector = save_canopy(tmp_path / "tree.jpg", 3), drupe.load("litchi")
    count_files(path, detector, tmp_path / "out")
    cached = read_cached_results(tmp_path / "out", detector.get_cache_key(), [path, tmp_path / "other.jpg"])
    assert list(cached) == [path]
    assert cached[path].count == 3
    assert cached[path].detections.to_pandas().equals(detector.detect(path, ripeness=True).to_pandas())


def test_locked_cache_is_reported(tmp_path, run_count):
    (tmp_path / "out").mkdir()
    with open_result_cache(tmp_path / "out", ""):
        assert "another run" in run_count().stderr


def test_corrupt_cache_is_reported(tmp_path, run_count):
    save_text(tmp_path / "out" / CACHE_FILE, "not a database" * 99)
    result = run_count()
    assert result.status == 1
    assert CACHE_FILE in result.stderr


def test_cache_of_a_newer_format_is_rejected(tmp_path):
    with closing(sqlite3.connect(tmp_path / CACHE_FILE)) as connection:
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    with pytest.raises(drupe.DrupeError, match="newer Drupe"):
        count_files([], "litchi", tmp_path)


@pytest.fixture
def release_directory(tmp_path, monkeypatch):
    """A copy of the release's inputs and output, as the working directory."""
    directory = shutil.copytree(RELEASE_DIRECTORY, tmp_path / "release")
    monkeypatch.chdir(directory)
    return directory


def rebase_release_cache(cache_key, stamp_prefix=f"{_DECODER_REVISION} "):
    """Point the cached rows at the copied inputs, as if those had been counted with `cache_key`."""
    with closing(sqlite3.connect(Path("output", CACHE_FILE))) as connection, connection:
        for (stored_path,) in connection.execute("SELECT real_path FROM counted").fetchall():
            path = Path(os.fsdecode(stored_path)).resolve()
            stat = path.stat()
            stamp = f"{stamp_prefix}{cache_key} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
            query = "UPDATE counted SET real_path = ?, stamp = ? WHERE real_path = ?"
            connection.execute(query, (bytes(path), stamp, stored_path))


def test_count_replaces_stale_release_results_in_place(release_directory, detector_calls):
    rebase_release_cache("another-model@0.5")
    original_paths = set(read_directory_contents(release_directory))
    results = count_files("inputs", "litchi", "output")
    assert [file_count.count for file_count in results] == [3, 2]
    assert len(detector_calls) == 1
    assert results.output_directory.preserved_files == []
    assert set(read_directory_contents(release_directory)) == original_paths


def test_count_does_not_reuse_results_of_an_earlier_decoder_revision(release_directory, detector_calls):
    detector = drupe.load("litchi")
    rebase_release_cache(detector.get_cache_key(), stamp_prefix="")
    count_files("inputs", detector, "output")
    assert len(detector_calls) == 1


def test_count_reuses_current_release_results(release_directory, detector_calls):
    detector, output = drupe.load("litchi"), release_directory / "output"
    rebase_release_cache(detector.get_cache_key())
    original = read_directory_contents(output)
    image_count, video_count = count_files("inputs", detector, "output")
    assert detector_calls == []
    assert len(image_count.detections) == 3
    assert video_count.video.frame_count == 4

    current = read_directory_contents(output)
    assert set(current) == set(original)
    changed_names = {path.name for path in original if current[path] != original[path]}
    assert changed_names <= {"counts.csv", "counts.json", CACHE_FILE, ".drupe-written-1"}
    expected_entries = [
        entry | {"warnings": [], "ripeness": None} for entry in json.loads(original[output / "counts.json"])["files"]
    ]
    assert json.loads(current[output / "counts.json"])["files"] == expected_entries
