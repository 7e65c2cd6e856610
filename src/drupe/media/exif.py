"""Capture time and GPS position from EXIF data."""

import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from PIL.ExifTags import GPS, IFD, Base
from PIL.Image import Exif

MALFORMED_TAG_ERRORS = (AttributeError, KeyError, ValueError, TypeError, ZeroDivisionError, IndexError)


@dataclass(frozen=True)
class CaptureMetadata:
    """When and where an image was captured. A missing or malformed value is None.

    Attributes:
        taken: The capture time by the camera's clock, in ISO 8601, with a UTC offset if the file has one.
        latitude: Degrees north.
        longitude: Degrees east.
        altitude_m: Meters above sea level.
    """

    taken: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    altitude_m: float | None = None


def read_capture_metadata(exif: Exif) -> CaptureMetadata:
    """Parse the capture time and GPS tags. A malformed tag keeps the values that were parsed before it."""
    fields: dict[str, Any] = {}
    with suppress(*MALFORMED_TAG_ERRORS):
        exif_tags = exif.get_ifd(IFD.Exif)
        timestamp = str(exif_tags[Base.DateTimeOriginal]).strip("\0 ")
        fields["taken"] = datetime.strptime(timestamp, "%Y:%m:%d %H:%M:%S").isoformat()
        fields["taken"] = datetime.fromisoformat(fields["taken"] + exif_tags[Base.OffsetTimeOriginal]).isoformat()
    with suppress(*MALFORMED_TAG_ERRORS):
        gps_tags = exif.get_ifd(IFD.GPSInfo)
        latitude = _convert_to_decimal_degrees(gps_tags[GPS.GPSLatitude], gps_tags[GPS.GPSLatitudeRef])
        longitude = _convert_to_decimal_degrees(gps_tags[GPS.GPSLongitude], gps_tags[GPS.GPSLongitudeRef])
        if abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude or longitude):  # (0, 0) means no GPS fix
            fields |= {"latitude": latitude, "longitude": longitude}
            is_below_sea_level = gps_tags.get(GPS.GPSAltitudeRef) in (1, b"\x01")
            altitude_m = float(gps_tags[GPS.GPSAltitude]) * (-1 if is_below_sea_level else 1)
            fields["altitude_m"] = round(altitude_m, 2) if math.isfinite(altitude_m) else None
    return CaptureMetadata(**fields)


def _convert_to_decimal_degrees(degrees_minutes_seconds: tuple[float, ...], hemisphere: str) -> float:
    degrees = sum(float(value) / 60**index for index, value in enumerate(degrees_minutes_seconds))
    return round(-degrees if hemisphere[:1].upper() in ("S", "W") else degrees, 7)
