from pathlib import Path

import pytest
from support import save_text

from drupe.io.output_directory import OutputDirectory
from drupe.media.file_discovery import natural_sort_key, walk_files


@pytest.mark.parametrize("name_type", [str, Path])
def test_natural_sort_key_compares_numbers_by_value_and_ignores_case(name_type):
    expected = list(map(name_type, ["a.jpg", "IMG_9.jpg", "img_10.jpg", "IMG_011.jpg", "row2/9.jpg", "Row10/1.jpg"]))
    assert sorted(expected[3:] + expected[:3], key=natural_sort_key) == expected


def test_walk_files_skips_system_files_overlays_and_symlink_cycles(tmp_path):
    for name in ("b.jpg", "a.jpg", ".hidden.jpg", "__MACOSX/a.jpg", "overlays/user.jpg"):
        save_text(tmp_path / name, "")
    OutputDirectory(tmp_path / "results").write("overlays/a.jpg", b"")
    (tmp_path / "cycle").symlink_to(tmp_path)
    paths = [path.relative_to(tmp_path).as_posix() for path in walk_files(tmp_path, pytest.fail)]
    assert paths == ["a.jpg", "b.jpg", "overlays/user.jpg"]
