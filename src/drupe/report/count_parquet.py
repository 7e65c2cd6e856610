"""Writing a count as one Parquet table, with a row for each file that lists its fruit."""

import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from drupe.counting.results import CountResults
from drupe.detection.ripeness import RIPENESS_STAGES
from drupe.io.output_directory import OutputDirectory
from drupe.report.count_results import FORMAT_VERSION, serialize_detections

_ROWS_PER_GROUP = 500
_FRUIT_TYPE = pa.struct(
    {"xyxy": pa.list_(pa.float32(), 4), "confidence": pa.float32(), "class": pa.string()}
    | {"color": pa.string(), "color_index": pa.float32(), "ripeness": pa.string()}
)
_SCHEMA = pa.schema(
    {"path": pa.string()}
    | dict.fromkeys(("count", "width", "height"), pa.int64())
    | {"taken": pa.string()}
    | dict.fromkeys(("latitude", "longitude", "altitude_m"), pa.float64())
    | {"fruit": pa.list_(_FRUIT_TYPE), "caveat": pa.string(), "error": pa.string(), "warnings": pa.list_(pa.string())}
    | {"ripeness": pa.struct(dict.fromkeys(RIPENESS_STAGES, pa.int64()))},
    metadata={"drupe_format": str(FORMAT_VERSION)},
)


def write_parquet(output_directory: OutputDirectory, results: CountResults) -> None:
    """Write `counts.parquet`, holding one row group in memory at a time."""
    with (
        output_directory.stage_file("counts.parquet") as staged_file,
        parquet.ParquetWriter(staged_file.temporary_path, _SCHEMA) as writer,
    ):
        for rows in itertools.batched(map(_encode_strings, _iter_rows(results)), _ROWS_PER_GROUP):
            writer.write_table(pa.Table.from_pylist(list(rows), _SCHEMA))


def _iter_rows(results: CountResults) -> Iterator[dict[str, Any]]:
    for file_count in results:
        detections = file_count.detections
        fruit = None if detections is None else serialize_detections(detections, results.classes)
        yield file_count.to_dict() | {"fruit": fruit}
    for failure in results.failures:
        yield {"path": str(failure.path), "error": failure.message}


def _encode_strings(row: dict[str, Any]) -> dict[str, Any]:
    """Escape the surrogates that stand for a file name's bytes if it is not valid UTF-8."""
    return {
        key: value.encode(errors="backslashreplace") if isinstance(value, str) else value for key, value in row.items()
    }
