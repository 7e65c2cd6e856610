import csv
import io
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from drupe.errors import DrupeError
from drupe.io.numbers import NumberFormat
from drupe.io.table_reader import read_table

CELL_TEXT = st.text("ab1 ,;\"'é果", min_size=1, max_size=6).map(str.strip).filter(bool)


@given(st.lists(st.tuples(CELL_TEXT, CELL_TEXT), min_size=1, max_size=5), st.sampled_from(",;\t|"), st.booleans())
def test_csv_round_trips_with_any_delimiter(tmp_path_factory, rows, delimiter, has_bom):
    text, path = io.StringIO(), tmp_path_factory.getbasetemp() / "round-trip.csv"
    csv.writer(text, delimiter=delimiter).writerows([["Orchard"], [], ["Photo", "Tag"], *rows])
    path.write_bytes(text.getvalue().encode("utf-8-sig" if has_bom else "utf-8"))
    assert [tuple(row.cells.values()) for row in read_table(path, {"photo": ()})] == rows


@given(
    st.lists(st.integers(0, 10**10), min_size=1, max_size=5),
    st.integers(0, 4),
    st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), (" ", ","), ("'", ".")]),
)
def test_column_of_numbers_is_read_exactly_or_refused(mantissas, decimals, separators):
    values = [mantissa / 10**decimals for mantissa in mantissas]
    cells = [f"{value:,.{decimals}f}".translate(dict(zip(map(ord, ",."), separators, strict=True))) for value in values]
    number_format = NumberFormat(cells, is_point_decimal=separators[1] == ".")
    for cell, value in zip(cells, values, strict=True):
        try:
            assert number_format.parse(cell, "weight") == pytest.approx(value)
        except DrupeError as error:
            assert "ambiguous" in str(error)
            assert cell[-4] in ",."


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'<row r="2"', b'<row r="100000000"', "row beyond the limit"),
        (b"</row></sheetData>", b"<c/>" * 200_000 + b"</row></sheetData>", "more than the limit of 16,384 cells"),
        (b"</sheetData>", b"", "not a readable table"),
    ],
    ids=["far row", "wide row", "invalid XML"],
)
def test_damaged_or_oversized_workbook_is_refused(tmp_path, old, new, cause):
    workbook, content = Workbook(), io.BytesIO()
    workbook.active.append(["tree"])
    workbook.active.append([1])
    workbook.save(content)
    with zipfile.ZipFile(content) as source, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    with pytest.raises(DrupeError, match=cause):
        read_table(tmp_path / "a.xlsx", {"tree": ()})


def test_corrupted_workbook_never_raises_another_exception(tmp_path):
    workbook, path = Workbook(), tmp_path / "a.xlsx"
    workbook.active.append(["tree"])
    workbook.save(path)
    content, error_count = path.read_bytes(), 0
    for offset in range(0, len(content), 37):
        path.write_bytes(content[:offset] + b"\xff" * 8 + content[offset + 8 :])
        try:
            read_table(path, {"tree": ()})
        except DrupeError:
            error_count += 1
    assert error_count > 20


@pytest.mark.parametrize(
    "text",
    [
        "photo,weather\na.jpg,wet\nb.jpg,dry\n",
        "\ufeffPhoto;Weather\r\na.jpg;wet\r\n;\r\n\r\nb.jpg;dry",
        "Orchard notes, June\n\nFile name\tWEATHER\t\na.jpg \t wet\t\nFile name\tWEATHER\t\nb.jpg\tdry\t\n",
        'weather, photo\r"wet", "a.jpg"\rdry, b.jpg\r',
    ],
)
def test_read_table_accepts_csv_dialects(tmp_path, text):
    (tmp_path / "tags.csv").write_bytes(text.encode())
    rows = read_table(tmp_path / "tags.csv", {"photo": ["filename"]})
    assert [row.cells for row in rows] == [{"photo": "a.jpg", "weather": "wet"}, {"photo": "b.jpg", "weather": "dry"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"tree,weather\n", "no header row"), (b"photo,x\na,1,2\n", ":2: more cells"), (b"photo\n\xe9\n", "UTF-8")],
)
def test_read_table_error_names_the_cause(tmp_path, content, message):
    (tmp_path / "tags.csv").write_bytes(content)
    with pytest.raises(DrupeError, match=message):
        read_table(tmp_path / "tags.csv", {"photo": []})
