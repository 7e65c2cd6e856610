"""Writing a count as GeoJSON (RFC 7946), with a point for each file that has a GPS position."""

from drupe.counting.results import CountResults, FileCount
from drupe.io.atomic import encode_json
from drupe.io.output_directory import OutputDirectory

GEOJSON_FILE = "counts.geojson"


def write_geojson(output_directory: OutputDirectory, results: CountResults) -> None:
    """Write `counts.geojson` in constant memory, if any file has a position or an earlier count left that file."""
    has_positions = any(file_count.metadata.latitude is not None for file_count in results)
    if not has_positions and not (output_directory.root / GEOJSON_FILE).exists():
        return
    located_counts = (file_count for file_count in results if file_count.metadata.latitude is not None)
    with output_directory.stage_file(GEOJSON_FILE) as staged_file, staged_file.temporary_path.open("wb") as file:
        file.write(b'{"type": "FeatureCollection", "features": [')
        for index, file_count in enumerate(located_counts):
            file.write((b",\n" if index else b"\n") + _encode_feature(file_count))
        file.write(b"\n]}\n")


def _encode_feature(file_count: FileCount) -> bytes:
    """Properties are flat, so that a GIS can style by them. Altitude is one, as GeoJSON's is above the ellipsoid."""
    metadata = file_count.metadata
    properties = {
        "path": str(file_count.path),
        "count": file_count.count,
        **{f"count_{name}": count for name, count in file_count.counts_by_class.items()},
        **{f"ripeness_{stage}": count for stage, count in (file_count.ripeness or {}).items()},
        "taken": metadata.taken,
        "altitude_m": metadata.altitude_m,
        "warnings": "; ".join(file_count.warnings),
    }
    geometry = {"type": "Point", "coordinates": [metadata.longitude, metadata.latitude]}
    feature = {"type": "Feature", "geometry": geometry, "properties": properties}
    return encode_json(feature, None, ascii_only=True).rstrip()
