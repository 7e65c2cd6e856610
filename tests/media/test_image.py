import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_support import assert_decoded_or_rejected
from PIL import ExifTags, Image, ImageOps
from support import DATA_DIRECTORY, create_texture, requires_data, save_image

from drupe import DrupeError
from drupe.i18n import Message
from drupe.media.encoding import encode_jpeg
from drupe.media.image import ImageFile, convert_pil_image

IMAGE = create_texture(1)
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP"]
WRITER_BY_VARIANT = {
    "mpo": lambda image, path: image.save(path, "MPO", save_all=True, append_images=[image.resize((8, 8))], quality=95),
    "heic": lambda image, path: pillow_heif.from_pillow(image).save(path, quality=95),
    "cmyk": lambda image, path: image.convert("CMYK").save(path, "JPEG", quality=95),
    "progressive": lambda image, path: image.save(path, "JPEG", progressive=True, quality=95),
    "opaque rgba": lambda image, path: image.convert("RGBA").save(path, "PNG"),
    "palette": lambda image, path: image.quantize().save(path, "PNG"),
    "tiff": lambda image, path: image.save(path, "TIFF", compression="tiff_lzw"),
    "bmp": lambda image, path: image.save(path, "BMP"),
}


def compute_mean_absolute_error(actual, expected):
    assert actual.shape == expected.shape
    return np.abs(actual.astype(float) - expected).mean()


def encode_image(image, image_format, **options):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, image_format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_file_and_pil_image_are_exif_oriented(tmp_path, orientation, suffix):
    stored = Image.fromarray(IMAGE)
    exif = stored.getexif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / f"image.{suffix}"
    stored.save(path, exif=exif, **({"quality": 95} if suffix in ("jpg", "webp") else {}))
    expected = np.asarray(ImageOps.exif_transpose(stored))
    image_file = ImageFile.open(path)
    decoded, _ = image_file.decode()
    assert image_file.size_wh == expected.shape[1::-1]
    assert compute_mean_absolute_error(decoded, expected) < 5
    with path.open("rb") as file, Image.open(file) as pil_image:
        for _ in range(2):  # before and after Pillow has loaded it
            np.testing.assert_array_equal(convert_pil_image(pil_image), decoded)


@pytest.mark.parametrize("variant", WRITER_BY_VARIANT)
def test_format_is_detected_from_content(tmp_path, variant):
    path = tmp_path / "树1.JPG"
    WRITER_BY_VARIANT[variant](Image.fromarray(IMAGE), path)
    assert compute_mean_absolute_error(ImageFile.open(path).decode()[0], IMAGE) < (10 if variant == "palette" else 6)


@pytest.mark.parametrize(
    ("dtype", "gain", "suffix"), [(np.uint8, 1, "png"), (np.uint16, 257, "png"), (np.uint16, 257, "tif")]
)
def test_decode_keeps_grayscale_brightness_at_any_bit_depth(tmp_path, dtype, gain, suffix):
    Image.fromarray(IMAGE[..., 0].astype(dtype) * gain).save(tmp_path / f"gray.{suffix}")
    np.testing.assert_array_equal(ImageFile.open(tmp_path / f"gray.{suffix}").decode()[0], IMAGE[..., [0, 0, 0]])


def test_decode_composites_transparency_over_white(tmp_path):
    Image.fromarray(np.dstack([IMAGE, np.zeros_like(IMAGE[..., 0])])).save(tmp_path / "transparent.png")
    assert (ImageFile.open(tmp_path / "transparent.png").decode()[0] == 255).all()


@pytest.mark.parametrize("mode", Image.MODES)
def test_convert_pil_image_accepts_every_mode(mode):
    image = convert_pil_image(Image.new(mode, (6, 4)))
    assert image.shape == (4, 6, 3)
    assert image.dtype == np.uint8


def test_convert_pil_image_reports_truncated_file():
    with pytest.raises(DrupeError, match="cannot be read"):
        convert_pil_image(Image.open(io.BytesIO(encode_image(IMAGE, "JPEG")[:2000])))


def test_decode_ignores_bytes_after_jpeg_end_marker(tmp_path):
    path = save_image(tmp_path / "motion.jpg", IMAGE)
    content = path.read_bytes() + b"a phone's motion clip"
    path.write_bytes(content)
    assert compute_mean_absolute_error(ImageFile.open(path).decode()[0], IMAGE) < 5
    assert path.read_bytes() == content


@pytest.mark.parametrize("image_format", FORMATS)
@pytest.mark.parametrize("kept_fraction", [0, 0.01, 0.6])
def test_truncated_file_raises_translatable_error_with_its_name(tmp_path, image_format, kept_fraction):
    content = encode_image(IMAGE, image_format)
    (tmp_path / "truncated.jpg").write_bytes(content[: int(kept_fraction * len(content))])
    with pytest.raises(DrupeError, match=r"truncated\.jpg") as error_info:
        ImageFile.open(tmp_path / "truncated.jpg").decode()
    assert isinstance(str(error_info.value), Message)


@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 8), st.floats(0.01, 1), st.sampled_from(FORMATS[:3]))
def test_reduced_decoding_has_the_size_that_its_scale_implies(width, height, orientation, min_scale, image_format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    content = encode_image(IMAGE[:height, :width], image_format, exif=exif)
    image_file = ImageFile.open("image", lambda: content)
    image, scale = image_file.decode(min_scale)
    assert image.shape[1::-1] == tuple(np.ceil(np.multiply(image_file.size_wh, scale)))
    assert all(image.shape[1::-1] >= np.floor(np.multiply(image_file.size_wh, min_scale)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("image_format", FORMATS)
@given(byte_by_offset=st.dictionaries(st.integers(0, 199), st.integers(0, 255), min_size=1, max_size=3))
def test_corrupt_header_decodes_or_raises_drupe_error(image_format, byte_by_offset):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    content = bytearray(encode_image(IMAGE[:24, :32], image_format, exif=exif))
    for offset, value in byte_by_offset.items():
        content[offset % len(content)] = value
    assert_decoded_or_rejected(content)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_malformed_orientation_tag_is_ignored():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    tag_id = struct.pack(">H", ExifTags.Base.Orientation)
    corrupt_exif = exif.tobytes().replace(tag_id + struct.pack(">HI", 3, 1), tag_id + struct.pack(">HI", 3, 2**24 + 1))
    image_file = ImageFile.open("image", lambda: encode_image(IMAGE, "JPEG", exif=corrupt_exif))
    assert image_file.decode()[0].shape == IMAGE.shape


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("image_size", [16_000, 60_000])
def test_open_rejects_too_many_pixels_from_the_header(tmp_path, image_size):
    path = save_image(tmp_path / "huge.png")
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", image_size, image_size)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(DrupeError, match="250 megapixels"):
        ImageFile.open(path)


def test_open_rejects_too_large_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr("drupe.media.image.MAX_FILE_BYTES", 100)
    with pytest.raises(DrupeError, match="larger than the limit"):
        ImageFile.open(save_image(tmp_path / "large.jpg"))


@pytest.mark.parametrize("is_overlay", [False, True])
@pytest.mark.parametrize("channels", [[0, 1, 2], [0, 1, 2, 0]])
def test_encode_jpeg_round_trip(channels, is_overlay):
    content = encode_jpeg(IMAGE[..., channels], is_overlay=is_overlay)
    image_file = ImageFile.open("image", lambda: content)
    assert image_file.is_overlay == is_overlay
    assert compute_mean_absolute_error(image_file.decode()[0], IMAGE) < 6


@requires_data
def test_real_camera_files_decode():
    directory = DATA_DIRECTORY / "camera-files"
    images = [ImageFile.open(directory / f"landscape_{orientation}.jpg").decode()[0] for orientation in range(1, 9)]
    assert max(compute_mean_absolute_error(image, images[0]) for image in images) < 20
    assert ImageFile.open(directory / "DSCN0010.jpg").metadata.latitude == pytest.approx(43.467, abs=0.001)
    heic_file = ImageFile.open(directory / "iphone_13_pro_max.HEIC")
    image, scale = heic_file.decode(0.25)
    assert image.shape[1::-1] == pytest.approx(np.multiply(heic_file.size_wh, scale), abs=1)
