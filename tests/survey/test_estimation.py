import io

import pandas as pd
import pytest
from support import SURVEY_CSV, save_text

import drupe


def test_missing_or_extra_view_is_left_out(estimate_csv):
    survey = estimate_csv(SURVEY_CSV + "7,,\n8,5,\n8,5,\n")
    assert survey.farm.fruit.value == pytest.approx(30_000)
    assert survey.left_out == ["tree 7: has 0 views instead of 1", "tree 8: has 2 views instead of 1"]


def test_harvested_kilograms_replace_manual_counts(estimate_csv):
    farm = estimate_csv(SURVEY_CSV.replace("counted", "harvested kg"), fruit_grams=500).farm
    assert farm.kilograms.value == pytest.approx(30_000)
    assert farm.fruit.value == pytest.approx(60_000)


def test_weight_sample_widens_interval(estimate_csv):
    exact, sampled = (estimate_csv(SURVEY_CSV, fruit_grams=grams).farm.kilograms for grams in (20, [10, 30, 20]))
    assert sampled.variance - exact.variance == pytest.approx((30 * 10) ** 2 / 3)


def test_drop_and_growth_scale_mass(estimate_csv):
    survey = estimate_csv(SURVEY_CSV, fruit_grams=20, drop_percent=10, growth_percent=50)
    assert survey.farm.kilograms.value == pytest.approx(810)


def test_factor_is_borrowed_only_on_request(estimate_csv, tmp_path):
    text = "block," + SURVEY_CSV.replace("\n", "\nA,").removesuffix("A,") + "b,1,10,\nB,2,30,\n"
    blocks_csv = "Block;Trees;Area (ha);Fruit grams\nA;50;1,5;19\nA;;;21\nB;10;0,5;40\nC;5;;\n"
    options = {"trees": None, "blocks": save_text(tmp_path / "blocks.csv", blocks_csv)}
    survey = estimate_csv(text, **options)
    assert [block.method for block in survey.blocks] == ["calibrated", "visible fruit only"]
    assert survey.farm.fruit is None
    assert "block C: was not surveyed" in survey.left_out[0]
    survey = estimate_csv(text, **options, borrow_factor=True)
    assert survey.blocks[1].method == survey.farm.method == "borrowed factor"
    assert survey.farm.fruit.value == pytest.approx(30_400)
    assert survey.farm.tonnes_per_ha.value == pytest.approx(0.308)


def test_unrepresentative_manual_sample_gets_note(estimate_csv):
    rows = "".join(f"{tree},{300 + tree},600\n" if tree < 5 else f"{tree},{100 + tree},\n" for tree in range(30))
    assert "unlike the rest" in estimate_csv(f"tree,seen,counted\n{rows}").blocks[0].notes[0]
    assert estimate_csv(SURVEY_CSV).blocks[0].notes == []


@pytest.mark.parametrize("index_column", [None, "tree"])
def test_data_frames_give_same_estimate_as_files(estimate_csv, index_column):
    frame = pd.read_csv(io.StringIO(SURVEY_CSV), index_col=index_column).assign(block="<b>")
    blocks = pd.DataFrame({"block": ["<b>"], "trees": [50], "area_ha": [1.125]})
    survey = drupe.estimate(frame, blocks=blocks, fruit_grams=pd.Series([19, 21]))
    assert survey.farm.fruit.interval() == pytest.approx(estimate_csv(SURVEY_CSV).farm.fruit.interval())
    assert survey.to_pandas().loc[0, "tonnes_per_ha"] == pytest.approx(0.6 / 1.125)
    assert survey.plot().axes[0].patches[0].get_width() == pytest.approx(600)
    assert "<td>&lt;b&gt;</td>" in survey._repr_html_()


def test_planned_data_frame_reads_back():
    plan = drupe.plan_survey(400, trees_per_row=25, seed=1)
    sheet = plan.to_pandas().assign(seen=10)
    sheet.loc[sheet.task.str.contains("count"), "counted"] = 30
    farm = drupe.estimate(sheet, 400).farm
    assert farm.fruit.value == 12_000
    assert farm.measured_count == plan.blocks[0].measured_count == len(plan.plot().axes[0].collections[1].get_offsets())
