"""Survey tables as people save them give the clean table's estimate, or an error that names the cause."""

import pytest
from openpyxl import Workbook
from support import SURVEY_CSV, save_text

import drupe

HEADER, *ROWS = [
    [int(cell) if cell.isdigit() else cell or None for cell in line.split(",")] for line in SURVEY_CSV.split()
]


def prepend_column(header, *values):
    """Repeat the clean rows for each value of a new first column."""
    _, *lines = SURVEY_CSV.split()
    return f"{header},tree,seen,counted\n" + "".join(f"{value},{line}\n" for value in values for line in lines)


def save_workbook(path, rows_by_sheet, hidden_sheets=(), merged_ranges=()):
    workbook = Workbook()
    workbook.remove(workbook.active)
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden_sheets else "visible"
        for row in rows:
            sheet.append(row)
        for merged_range in merged_ranges:
            sheet.merge_cells(merged_range)
    workbook.active = len(rows_by_sheet) - 1
    workbook.save(path)
    return path


def estimate_block_totals(path, **options):
    return {block.name: round(block.fruit.value) for block in drupe.estimate(path, 50, **options).blocks}


@pytest.mark.parametrize(
    "text",
    [
        "Survey, June\n\nTree No;SEEN;Hand count\r\n01;100;210\r\n2.0;200;390\r\n;;\r\n3;700;1.400\r\n"
        "4;0;-\r\n5;300,0;\r\n6;500;n/a\r\nTotal;1800;\r\n",
        'counted,tree,seen\n210,1,100\n390,2,200\n"1,400",3,700\n,4,0\n,5,300\n,6,500\n',
        "tree,side,seen,counted\n1,a,50,210\n1,b,50,210\n1,B,50,\n2,a,200,\n2,b,0,390\n3,a,1,1400\n3,b,699,\n"
        "4,a,0,\n4,b,0,\n5,a,150,\n5,b,150,\n6,a,400,\n6,b,100,\nTotal,,1850,2000\n",
        "row,tree,seen,counted\n1,1,100,210\n1,2,200,390\n2,1,700,1400\n2,2,0,\n3,1,300,\n3,2,500,\n",
        SURVEY_CSV.replace("tree,seen,counted", "树号,可见数,人工计数"),
        SURVEY_CSV.replace(",\n", ",—\n"),
        SURVEY_CSV.replace("210", "210.000").replace("390", "390.000").replace("1400", "1400.000"),
        SURVEY_CSV + "Totals,1800,2000\nAverage,300,666.7\n",
        SURVEY_CSV.replace("\n4,", "\n小计,1000,2000\n4,") + "小计,800,\n汇总,1800,2000\n",
        SURVEY_CSV.replace("\n1,", "\nTotal North,1800,2000\n1,"),
        prepend_column("crop load", "average"),
        prepend_column("crop load", "average") + "Sum,6,1800,2000\n",
        'tree,seen,counted,note\n1,100,210,"two\nlines"\n2,200,390,"big" tree\n3,700,1400,\n4,0,,\n5,300,,\n6,500,,\n',
    ],
)
def test_csv_variant_matches_clean_table(tmp_path, text):
    expected = drupe.estimate(save_text(tmp_path / "clean.csv", SURVEY_CSV), 50).farm.fruit
    actual = drupe.estimate(save_text(tmp_path / "survey.csv", text), 50).farm.fruit
    assert actual.interval() == pytest.approx(expected.interval())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SURVEY_CSV + "1,5,211\n", "tree 1 has counted 210 and 211"),
        (SURVEY_CSV + "7,many,\n", ":8: seen must be a number"),
        (SURVEY_CSV + "7,-4,\n", ":8: seen must be a number"),
        (SURVEY_CSV + ",4,\n", ":8: tree is blank"),
        (SURVEY_CSV + "Total,1700,2000\n", ":8: is labelled as a total, but"),
        ('tree,seen,harvested_kg\n1,4,"1,250"\n', "ambiguous"),
        ("tree,seen,counted\n1,20,45.000\n2,30,62.000\n", "ambiguous"),
        ("tree,seen,counted\n1,20,222.000\n2,30,362\n", "ambiguous"),
        (prepend_column("rep", "R1", "R2"), "differ in the column 'rep'"),
        ('tree,seen,counted,note\n1,100,210,"big tree\n2,200,390,\n3,700,1400,\n', "unpaired quotation mark"),
        ("tree,seen\n" + "".join(f"{tree},1\n" for tree in range(51)), "names 51 trees"),
        ("tree,photo\n1,a.jpg\n", "give --fruit"),
        ("tree,seen\n", "no trees"),
    ],
)
def test_invalid_csv_error_names_cause(tmp_path, text, cause):
    with pytest.raises(drupe.DrupeError, match=cause):
        drupe.estimate(save_text(tmp_path / "survey.csv", text), 50)


def test_block_column_is_found_by_alias_or_mapping(tmp_path, run_command):
    expected = {"A": 30_000, "B": 30_000}
    assert estimate_block_totals(save_text(tmp_path / "plots.csv", prepend_column("Plot", "A", "B"))) == expected
    path = save_text(tmp_path / "zones.csv", prepend_column("Zone", "A", "B"))
    blocks = run_command("estimate", path, "--trees", 50, "--column", "block=zone", "--json").json["blocks"]
    assert {block["block"]: round(block["fruit"]["estimate"]) for block in blocks} == expected
    assert estimate_block_totals(path, columns={"ignore": "Zone"}) == {"all": 30_000}


def test_every_visible_sheet_is_read(tmp_path):
    sheets = {"Notes": [["Surveyed in June"]]}
    sheets |= {name: [["Orchard"], ["block", *HEADER], *([name, *row] for row in ROWS)] for name in ("Old", "A", "B")}
    path = save_workbook(tmp_path / "survey.xlsx", sheets, hidden_sheets=["Old"])
    assert estimate_block_totals(path) == {"A": 30_000, "B": 30_000}


def test_sheets_without_block_column_are_never_pooled(tmp_path):
    path = save_workbook(tmp_path / "named.xlsx", {name: [HEADER, *ROWS] for name in ["Block 1", "Block 2"]})
    assert estimate_block_totals(path) == {"Block 1": 30_000, "Block 2": 30_000}
    path = save_workbook(tmp_path / "unclear.xlsx", {name: [HEADER, *ROWS] for name in ["East", "West"]})
    assert estimate_block_totals(path, columns={"block": "sheet"}) == {"East": 30_000, "West": 30_000}
    with pytest.raises(drupe.DrupeError, match="block=sheet"):
        estimate_block_totals(path)


@pytest.mark.parametrize(
    ("sheets", "cause"),
    [
        ({"A": [HEADER, *ROWS], "More": ROWS}, "'More' holds data"),
        ({"A": [HEADER, *ROWS], "More": [["vine", "seen", "counted"], *ROWS]}, "'More' holds data"),
        ({"A": [HEADER, *ROWS, [7, "=B2*2"]]}, "A:8: seen is a formula with no stored result"),
        (
            {name: [["block", *HEADER], *(["A", *row] for row in ROWS)] for name in ("A", "Copy")},
            "also on the sheet 'A'",
        ),
    ],
)
def test_workbook_that_would_lose_or_repeat_data_is_refused(tmp_path, sheets, cause):
    with pytest.raises(drupe.DrupeError, match=cause):
        drupe.estimate(save_workbook(tmp_path / "survey.xlsx", sheets), 50)


def test_merged_labels_fill_down_and_merged_numbers_count_once(tmp_path):
    rows = [["block", "side", *HEADER], *(["A", side, *row] for row in ROWS for side in "EW")]
    merged_ranges = ["A2:A13", *(f"{column}{row}:{column}{row + 1}" for column in "CDE" for row in range(2, 14, 2))]
    survey = drupe.estimate(save_workbook(tmp_path / "s.xlsx", {"S": rows}, merged_ranges=merged_ranges), 50)
    assert survey.farm.visible_fruit.value == 15_000
    assert survey.farm.fruit.value == pytest.approx(30_000)


def test_block_table_never_loses_a_column_to_a_default(tmp_path):
    path = save_text(tmp_path / "survey.csv", prepend_column("block", "A"))
    blocks = save_text(tmp_path / "blocks.csv", "block,Number of trees\nA,100\nA,100\nB,20\nTotal,120\n")
    survey = drupe.estimate(path, 50, blocks=blocks)
    assert survey.farm.tree_count == 100
    assert survey.left_out == ["block B: was not surveyed, and is not in the farm's total"]
    save_text(blocks, "block,stems\nA,100\n")
    assert estimate_block_totals(path, blocks=blocks, columns={"trees": "stems"}) == {"A": 60_000}
    with pytest.raises(drupe.DrupeError, match="'stems' is not recognized"):
        estimate_block_totals(path, blocks=blocks)
