import json
from datetime import date

import numpy as np
import pytest
from support import SURVEY_CSV, save_text

from drupe import DrupeError
from drupe.survey.estimators import estimate_fraction
from drupe.survey.growth import forecast_growth, read_tagged_fruit
from drupe.survey.tree_yields import estimate_tree_yields
from drupe.survey.uncertainty import ErrorSource

SIZES_CSV = "Diameter (mm),Weight (g)\n50,50\n60,100\n65,150\n80,200\n"
# Each fruit's volume is 1, 2 and 3 units on these dates, and would be 6 on 2024-07-21.
TAGGED_DATES = "2024-06-01", "2024-06-11", "2024-06-21"
DIAMETERS_MM = np.outer([30, 33, 36], np.cbrt([1, 2, 3]))
WIDE_CSV = f"ID,{','.join(TAGGED_DATES)}\nball,65,65,65\n" + "".join(
    f"{tag},{a:.4f},{b:.4f},{c:.4f}\n" for tag, (a, b, c) in enumerate(DIAMETERS_MM)
)
LONG_CSV = "tag,date,diameter\n" + "".join(
    f"{tag},{TAGGED_DATES[index]},{size:.4f}\n" for (tag, index), size in np.ndenumerate(DIAMETERS_MM)
)


def test_grades_divide_fruit_kilograms_and_cartons(estimate_csv):
    (block,) = estimate_csv(SURVEY_CSV, sizes=SIZES_CSV, grades=["Large=65mm", "Small=55 mm"], carton_kg=10).blocks
    actual = {
        grade.grade.name: [grade.fruit.value, grade.kilograms.value, grade.cartons.value]
        for grade in block.sizes.grades
    }
    assert list(actual) == ["undersize", "Small", "Large"]
    assert np.array(list(actual.values())) == pytest.approx(
        np.array([[7500, 375, 37.5], [7500, 750, 75], [15_000, 2625, 262.5]])
    )
    assert block.kilograms.value == pytest.approx(3750)


def test_weight_grades_allow_for_growth(estimate_csv):
    (block,) = estimate_csv(SURVEY_CSV, sizes="grams\n50\n100\n150\n200\n", grades="180g", growth_percent=100).blocks
    assert [grade.fraction.value for grade in block.sizes.grades] == [0.25, 0.75]


def test_tracked_fruit_is_measured_once(estimate_csv, tmp_path):
    frames = [[(1, 60), (2, 80)], [(1, 62)], [(1, 70)]]
    lines = [
        json.dumps({"frame": index, "targets": [{"id": tag, "diameter_mm": size} for tag, size in targets]})
        for index, targets in enumerate(frames)
    ]
    survey = estimate_csv(SURVEY_CSV, sizes=save_text(tmp_path / "targets.jsonl", "\n".join(lines)))
    assert survey.blocks[0].sizes.values.tolist() == [62, 80]


def test_fraction_of_rare_grade_keeps_coverage():
    rng, source = np.random.default_rng(0), ErrorSource("sizes", "", 14)
    counts = rng.binomial(8, rng.beta(1, 19, (1000, 15))).astype(float)
    intervals = [estimate_fraction(row, np.full(15, 8.0), 120, source).interval() for row in counts]
    assert np.mean([low <= 0.05 <= high for low, high in intervals]) >= 0.93


@pytest.mark.parametrize(("text", "excluded_tags"), [(WIDE_CSV, ("ball",)), (LONG_CSV, ())], ids=["wide", "long"])
def test_growth_extrapolates_volume_linearly(tmp_path, text, excluded_tags):
    growth = forecast_growth(read_tagged_fruit(save_text(tmp_path / "tagged.csv", text)), date(2024, 7, 21))
    assert growth.diameter_mm.value == pytest.approx(33 * 6 ** (1 / 3), rel=1e-4)
    assert growth.mass_ratio.value == pytest.approx(2, rel=1e-4)
    assert growth.mass_ratio.compute_half_width() > 0.3  # although the fruit agree exactly
    assert growth.excluded_tags == excluded_tags


def test_growth_scales_kilograms_but_not_trees(estimate_csv):
    survey = estimate_csv(SURVEY_CSV, fruit_grams=100, tagged=LONG_CSV, harvest_date="21 July 2024", actual_kg=5000)
    assert survey.farm.kilograms.value == pytest.approx(6000, rel=1e-4)
    assert survey.blocks[0].forecast_error_percent == pytest.approx(20, abs=0.1)
    trees = estimate_tree_yields(survey)
    assert [tree.kilograms for tree in trees] == pytest.approx([21, 39, 140, 0, 60, 100])


def test_crops_are_neither_added_nor_share_a_factor(estimate_csv):
    rows = [f"{block},{row}" for block in "AB" for row in SURVEY_CSV.splitlines()[1:]] + ["C,1,10,", "C,2,20,"]
    blocks = "block,trees,fruit,fruit_grams,drop,growth\nA,50,Lychee,20,10%,\nB,50,litchi,20,,50\nC,50,mango,400,,\n"
    survey = estimate_csv("\n".join(["block,tree,seen,counted", *rows]), blocks=blocks, borrow_factor=True)
    assert survey.farm.fruit is survey.farm.visible_fruit is None
    litchi, mango = survey.crops
    assert (litchi.fruit.value, litchi.kilograms.value) == pytest.approx((57_000, 1440))
    assert mango.method == "visible fruit only"


def test_stage_columns_are_weighted_by_visible_count(estimate_csv):
    survey = estimate_csv("tree,seen,green,ripe\n1,300,5,5\n2,100,0,10\n3,200,,\n")
    fractions = survey.blocks[0].ripeness
    assert {stage: fraction.value for stage, fraction in fractions.items()} == {
        "unripe": 0.375,
        "turning": 0,
        "ripe": 0.625,
    }
    assert fractions["turning"].interval()[1] > 0


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"grades": "65mm"}, "needs a sample"),
        ({"grades": "Large=65", "sizes": SIZES_CSV}, "such as Large=75mm"),
        ({"grades": "65mm,100g", "sizes": SIZES_CSV}, "all in mm or all in g"),
        ({"grades": "100g", "sizes": "diameter\n50\n60\n"}, "grades in g need"),
        ({"sizes": "colour\nred\n"}, "no header row"),
        ({"sizes": "diameter\n0\n60\n"}, "must be from"),
        ({"tagged": LONG_CSV}, "needs both"),
        ({"tagged": LONG_CSV, "harvest_date": "2023-07-21"}, "harvest_date must be from"),
        ({"tagged": LONG_CSV + "0,2024-06-01,31\n", "harvest_date": "2024-07-21"}, "two diameters"),
        ({"blocks": "block,trees,drop\nall,50,0.1\n"}, "ambiguous"),
        ({"carton_kg": -1}, "carton_kg must be above zero"),
    ],
)
def test_invalid_forecast_input_is_rejected(estimate_csv, options, expected_message):
    with pytest.raises(DrupeError, match=expected_message):
        estimate_csv(SURVEY_CSV, **options)
