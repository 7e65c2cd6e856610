"""The user's own rows of an ablation table, from a TOML file or from dictionaries. Imports no torch."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from drupe.ablation.paper_tables import DEFAULT_EPOCHS, AblationRow, AblationTable
from drupe.errors import DrupeError, UsageError
from drupe.training.config import TrainingConfig

RowSource = str | os.PathLike[str] | Iterable[Mapping[str, Any]]

_MAX_FILE_BYTES = 2**20
_NAME_PATTERN = re.compile(r"\w[\w .,:=+()/%-]{0,79}")  # excludes the syntax of Markdown and of formulas
# A study sets these equally for all rows, so that the rows are comparable.
_STUDY_FIELDS = ("seed", "minutes", "split_ratios", "keep_best", "quantize_int8", "teacher")
_TYPE_BY_FIELD = {
    name: type(value)
    for name, value in asdict(TrainingConfig(epochs=DEFAULT_EPOCHS)).items()
    if name not in _STUDY_FIELDS
}


def read_user_rows(source: RowSource) -> list[AblationRow]:
    """Parse rows, each of which has fields of `TrainingConfig` and a `name`, by default that of its network.

    Args:
        source: Dictionaries, or a TOML file of `[[row]]` tables. Paths in a file are relative to it.

    Raises:
        DrupeError: The file cannot be read.
        UsageError: There are no rows, or one has an unknown key or an invalid value.
    """
    if isinstance(source, str | os.PathLike):
        label, directory, records = os.fspath(source), Path(source).parent, _read_records(Path(source))
    else:
        label, directory, records = "rows", Path(), list(source)
    if not records:
        raise UsageError(f"{label}: has no rows")
    rows = []
    for number, record in enumerate(records, 1):
        try:
            rows.append(_parse_row(record, directory))
        except UsageError as error:
            raise UsageError(f"{label}, row {number}: {error}") from error
    return rows


def append_user_rows(table: AblationTable, user_rows: Sequence[AblationRow]) -> AblationTable:
    """Return `table` with more rows, which take the settings that they lack from its first row.

    Raises:
        UsageError: Two rows have the same name.
    """
    rows = list(table.rows)
    for row in user_rows:
        if any(row.name == other.name for other in rows):
            raise UsageError(f"{table.title}: two rows are named {row.name!r}; give each row its own name")
        rows.append(replace(row, config_overrides=(rows[0].config_overrides if rows else {}) | row.config_overrides))
    return replace(table, rows=tuple(rows))


def validate_initial_weights(initial_weights: str) -> None:
    """Raise `UsageError` unless every network can start from `initial_weights`, which excludes a trained model."""
    if TrainingConfig(initial_weights=initial_weights).is_fine_tuning:
        raise UsageError(
            f"{initial_weights}: the initial weights must be scratch, imagenet or a safetensors file; "
            "pickles are refused"
        )


def _read_records(path: Path) -> list[Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise ValueError(f"larger than {_MAX_FILE_BYTES} bytes")
        document = tomllib.loads(content.decode("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise DrupeError(f"{path}: cannot be read as TOML: {error}") from error
    records = document.pop("row", [])
    if document or not isinstance(records, list):
        raise UsageError(f"{path}: must hold only [[row]] tables, got the key {next(iter(document), 'row')!r}")
    return records


def _parse_row(record: object, directory: Path) -> AblationRow:
    if not isinstance(record, Mapping):
        raise UsageError(f"must be a table of settings, got {record!r}")
    overrides: dict[str, Any] = {key: _parse_value(key, value) for key, value in record.items() if key != "name"}
    name = record.get("name", overrides.get("network"))
    if not isinstance(name, str) or not _NAME_PATTERN.fullmatch(name):
        raise UsageError(f"name must be 1 to 80 letters, digits, spaces or any of .,:=+()/%-, got {name!r}")
    initial_weights = TrainingConfig(**overrides).initial_weights  # also validates the ranges
    validate_initial_weights(initial_weights)
    if Path(initial_weights).suffix:
        overrides["initial_weights"] = str((directory / initial_weights).resolve())
    return AblationRow(name, overrides, published_values=())


def _parse_value(key: str, value: object) -> object:
    if key not in _TYPE_BY_FIELD:
        raise UsageError(f"a row cannot set {key!r}; choose from name, {', '.join(_TYPE_BY_FIELD)}")
    expected_type = _TYPE_BY_FIELD[key]
    if expected_type is float and type(value) is int:
        return float(value)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, expected_type) or isinstance(value, bool) != (expected_type is bool):
        raise UsageError(f"{key} must be of type {expected_type.__name__}, got {value!r}")
    return value
