import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from picking.scenes import LITCHI_COUNT, create_frame, create_litchi_scene
from public_api import collect_key_paths

import drupe

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/format-1/picking"


@pytest.fixture
def locator(stub_detector):
    """Its reach excludes some of the litchi scene's fruit."""
    return drupe.Locator(stub_detector, reach=(-1, -1, 0, 0, 1, 1))


@pytest.fixture
def result(locator):
    return locator(create_frame(create_litchi_scene()[1]))


def test_to_pandas_has_a_row_for_each_target(result):
    table = result.to_pandas()
    assert 0 < len(table) < LITCHI_COUNT
    assert table["order"].tolist() == list(range(1, len(result) + 1))
    assert table["class"].tolist() == ["litchi"] * len(result)
    assert table[["x_m", "y_m", "z_m"]].to_numpy().tolist() == [list(target.position_m) for target in result.targets]
    assert table[["x1", "y1", "x2", "y2"]].to_numpy().tolist() == [list(target.xyxy) for target in result.targets]
    assert table["width_mm"].tolist() == [target.width_mm for target in result.targets]
    assert table[["id", "robot_x_m", "mass_g"]].isna().all(axis=None)


def test_to_pandas_keeps_its_columns_and_dtypes_without_targets(result):
    empty_table = replace(result, targets=[]).to_pandas()
    assert empty_table.empty
    assert empty_table.dtypes.to_dict() == result.to_pandas().dtypes.to_dict()


def test_plot_draws_only_the_first_target_in_yellow(result):
    y, x = np.nonzero((np.asarray(result.plot()) == (255, 235, 0)).all(2))
    left, top, right, bottom = 4 * np.array(result.targets[0].xyxy)
    assert left < np.median(x) < right
    assert top < np.median(y) < bottom


def test_repr_html_lists_targets_and_skip_reasons(result):
    html = result._repr_html_()
    assert html.count("<tr>") == 1 + len(result)
    assert f"{len(result.skipped)} skipped: it is out of reach." in html
    assert "Nothing to pick." in replace(result, targets=[])._repr_html_()


def test_json_has_the_keys_of_format_1(result):
    released = json.loads((FIXTURE_DIRECTORY / "frame.targets.json").read_bytes())
    assert result.to_dict()["format"] == released["format"]
    assert collect_key_paths(released, "") <= collect_key_paths(result.to_dict(), "")


def test_json_line_has_the_keys_of_format_1(locator):
    released = json.loads((FIXTURE_DIRECTORY / "targets.jsonl").read_bytes())
    (frame_result,) = drupe.follow(locator, [create_frame(create_litchi_scene()[1])])
    assert frame_result.to_dict()["format"] == released["format"]
    assert collect_key_paths(released, "") <= collect_key_paths(frame_result.to_dict(), "")
