from types import SimpleNamespace

from PIL import ExifTags, Image
from support import save_image

from drupe.media.exif import CaptureMetadata, read_capture_metadata
from drupe.media.image import ImageFile


def test_capture_metadata_has_time_and_position(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {1: "S", 2: (23.0, 30.0, 36.0), 3: "W", 4: (46.0, 15.0, 0.0), 6: 12.5}
    exif[ExifTags.IFD.Exif] = {36867: "2024:06:01 07:08:09", 36881: "+08:00"}
    metadata = ImageFile.open(save_image(tmp_path / "tree.jpg", exif=exif)).metadata
    assert metadata == CaptureMetadata("2024-06-01T07:08:09+08:00", latitude=-23.51, longitude=-46.25, altitude_m=12.5)


def test_capture_metadata_omits_position_with_non_text_hemisphere():
    gps_tags = {1: (78, 0), 2: (23.0, 30.0, 36.0), 3: "W", 4: (46.0, 15.0, 0.0)}
    assert read_capture_metadata(SimpleNamespace(get_ifd=lambda ifd: gps_tags)) == CaptureMetadata()


def test_capture_metadata_omits_malformed_tags(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (0.0, 0.0, 0.0), 3: "E", 4: (0.0, 0.0, 0.0)}
    exif[ExifTags.IFD.Exif] = {36867: "0000:00:00 00:00:00"}
    assert ImageFile.open(save_image(tmp_path / "tree.jpg", exif=exif)).metadata == CaptureMetadata()
