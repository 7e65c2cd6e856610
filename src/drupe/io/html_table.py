"""HTML tables for the rich display of results in notebooks."""

import html
from collections.abc import Iterable, Mapping
from itertools import islice

MAX_DISPLAYED_ROWS = 20


def render_html_table(caption: str, rows: Iterable[Mapping[str, object]]) -> str:
    """Render the first `MAX_DISPLAYED_ROWS` rows, whose keys are the columns. All text is escaped."""
    first_rows = list(islice(rows, MAX_DISPLAYED_ROWS + 1))
    columns = list(dict.fromkeys(column for row in first_rows for column in row))
    lines = [_render_row("th", columns)]
    lines += [_render_row("td", map(row.get, columns)) for row in first_rows[:MAX_DISPLAYED_ROWS]]
    if len(first_rows) > MAX_DISPLAYED_ROWS:
        lines.append(f'<tr><td colspan="{len(columns)}">… to_pandas() has every row</td></tr>')
    return f"<table><caption>{html.escape(caption)}</caption>{''.join(lines)}</table>"


def _render_row(tag: str, values: Iterable[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(_format_value(value))}</{tag}>' for value in values)}</tr>"


def _format_value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else str(value)
