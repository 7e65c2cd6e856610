from dataclasses import replace

import pytest

from drupe.ablation.paper_tables import PAPER_TABLES, AblationRow
from drupe.ablation.results import RunScores, TableResult
from drupe.ablation.verdicts import decide_verdict, evaluate_claims
from drupe.report.ablation_results import build_run_records, format_markdown

USER_ROW = AblationRow("mine", {}, ())


def create_result(table, mean_ap50s, seed_offsets=(-0.01, 0.01)):
    """With the default offsets, the seed noise is 0.028."""
    runs_by_row = {
        row.name: [RunScores(mean_ap50 + offset, *[0.0] * 8, history=[]) for offset in seed_offsets]
        for row, mean_ap50 in zip(table.rows, mean_ap50s, strict=True)
    }
    return TableResult("table", table, runs_by_row, "")


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("published_gain", "measured_gain", "expected_verdict"),
    [
        (0.06, 0.07, "confirmed"),
        (0.12, 0.03, "confirmed"),
        (0.001, 0.05, "confirmed"),
        (0.06, 0.01, "refuted"),
        (0.001, -0.03, "refuted"),
        (0.001, -0.01, "too small to tell"),
        (0.03, 0.019, "too small to tell"),
    ],
)
def test_decide_verdict_compares_interval_with_zero_and_published_gain(
    published_gain, measured_gain, expected_verdict, sign
):
    assert decide_verdict(sign * published_gain, sign * measured_gain, seed_noise=0.02) == expected_verdict


def test_evaluate_claims_compares_rows_with_baseline_and_best_row_with_rival():
    claims = evaluate_claims(create_result(PAPER_TABLES["mango-4"], [0.5, 0.51, 0.6, 0.4, 0.55, 0.49]))
    assert [(claim.row_name, claim.reference_name, claim.verdict) for claim in claims] == [
        ("yolov4-lightc-se", "yolov4-half-4-lc", "too small to tell"),
        ("yolov4-lightc-ca", "yolov4-half-4-lc", "refuted"),  # the paper has it below the baseline
        ("yolov4-lightc-eca", "yolov4-half-4-lc", "confirmed"),
        ("yolov4-lightc-cbam", "yolov4-half-4-lc", "confirmed"),
        ("yolov4-lightc-fca", "yolov4-half-4-lc", "too small to tell"),
        ("yolov4-lightc-cbam", "yolov4-lightc-ca", "refuted"),
    ]
    assert (claims[-1].published_gain, claims[-1].measured_gain) == pytest.approx((0.9539 - 0.9472, -0.05))


def test_evaluate_claims_needs_two_seeds():
    assert evaluate_claims(create_result(PAPER_TABLES["mango-1"], [0.1, 0.3, 0.5, 0.7], seed_offsets=[0])) == []


def test_format_markdown_gives_verdicts_for_published_rows_only():
    table = PAPER_TABLES["litchi-2"]
    result = create_result(replace(table, rows=(table.rows[0], table.rows[5], USER_ROW)), [0.5, 0.54, 0.9])
    scores, verdicts = format_markdown(result).split("## ")
    assert "| the gain of YOLOv5-SL over YOLOv5 | +0.0630 | +0.040 | confirmed |" in verdicts
    assert "mine" not in verdicts
    assert len({line.count("|") for line in scores.splitlines() if line.startswith("|")}) == 1
    assert build_run_records(result)[-1]["paper's mAP %"] is None


def test_format_markdown_omits_paper_without_published_columns():
    table = replace(PAPER_TABLES["litchi-2"], title="Mine", published_columns=(), rows=(USER_ROW,))
    assert "paper" not in format_markdown(create_result(table, [0.5]))
