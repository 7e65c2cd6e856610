from datetime import date

import pytest

from drupe import DrupeError
from drupe.survey.dates import parse_dates

DATES = [date(2024, 2, 1), date(2024, 6, 17)]


def parse_column(cells, order=None):
    return list(parse_dates(dict.fromkeys(cells, "table:2"), order).values())


@pytest.mark.parametrize(
    "pattern",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%Y-%m-%d 00:00:00", "%Y-%m-%dT09:30:00+08:00", "%Y年%m月%d日"),
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d/%m/%y", "%m/%d/%y", "%m/%d/%Y 9:30 AM", "%Y:%m:%d 09:30:00"),
        *("%d %B %Y", "%d-%b-%y", "%b %d, %Y", "%A, %B %d, %Y"),
    ],
)
def test_parse_dates_reads_strftime_output(pattern):
    assert parse_column([day.strftime(pattern) for day in DATES]) == DATES


@pytest.mark.parametrize(
    "cells", [["45323", "45460.5"], ["1er février 2024", "17. Juni 2024"], ["1 Feb 2024", "17/6/2024"]]
)
def test_parse_dates_reads_serial_numbers_and_month_names(cells):
    assert parse_column(cells) == DATES


def test_parse_dates_needs_order_for_ambiguous_column():
    with pytest.raises(DrupeError, match="'01/02/2024' is ambiguous"):
        parse_column(["01/02/2024", "03/04/2024"])
    assert parse_column(["01/02/2024"], "dmy") == DATES[:1]


@pytest.mark.parametrize("cells", [["31/02/2024"], ["17 June"], ["soon"], ["13/01/2024", "01/13/2024"], ["1" * 500]])
def test_parse_dates_rejects_invalid_column(cells):
    with pytest.raises(DrupeError, match="table:2"):
        parse_column(cells)
