import io

import numpy as np
import pillow_heif
import pytest
from PIL import Image
from support import DATA_DIRECTORY, create_texture, requires_data, save_synthetic_dataset

from drupe import DrupeError
from drupe.media.image import ImageFile, convert_pil_image

pillow_heif.register_heif_opener()

IMAGE = np.clip(create_texture(1) + np.random.default_rng(0).normal(0, 20, (150, 200, 3)), 1, 255).astype(np.uint8)
ENCODINGS = {
    "jpeg": ("JPEG", {"quality": 90}),
    "progressive jpeg": ("JPEG", {"quality": 90, "progressive": True}),
    "jpeg with restarts": ("JPEG", {"quality": 90, "restart_marker_rows": 1}),
    "png": ("PNG", {}),
    "webp": ("WEBP", {"quality": 90}),
    "heic": ("HEIF", {"enc_params": {"preset": "ultrafast"}}),
    "avif": ("AVIF", {"speed": 10}),
    "lzw tiff": ("TIFF", {"compression": "tiff_lzw"}),
}
JPEG_ENCODINGS = [name for name in ENCODINGS if "jpeg" in name]
JPEG_DEVIATIONS = {
    "no end marker": lambda content: content[:-2],
    "zeros for the end marker": lambda content: content[:-2] + bytes(500),
    "padding before the end marker": lambda content: content[:-2] + bytes(500) + content[-2:],
    "alignment before the end marker": lambda content: content[:-2] + b"\x11" * 12 + content[-2:],
    "trailer": lambda content: content + b"\xff\xd8 a motion clip" + bytes(2000),
    "bytes between segments": lambda content: content.replace(b"\xff\xdb", b"junk" * 20 + b"\xff\xdb", 1),
    "unknown jfif version": lambda content: content.replace(b"JFIF\0\x01", b"JFIF\0\x02"),
    "zero scan parameters": lambda content: content.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00"),
}


def encode_image(image_format, options, image=IMAGE):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, image_format, **options)
    return buffer.getvalue()


def decode_content(content, min_scale=1.0):
    return ImageFile.open("image", lambda: content).decode(min_scale)[0]


def create_damaged_copies(content):
    offset = len(content) * 6 // 10
    yield content[:offset]
    yield content[:offset] + b"\xff\xd9"
    yield content[:offset].ljust(len(content), b"\0")
    yield content[:offset] + bytes(2048) + content[offset + 2048 :]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_decode_rejects_truncated_and_zero_filled_files(encoding):
    content = encode_image(*ENCODINGS[encoding])
    assert decode_content(content).shape == IMAGE.shape
    for damaged_content in create_damaged_copies(content):
        for min_scale in (1, 1 / 8):
            with pytest.raises(DrupeError, match="image: cannot be read"):
                decode_content(damaged_content, min_scale)


@pytest.mark.parametrize("image_format", ["TIFF", "BMP"])
def test_decode_distinguishes_a_zero_filled_tail_from_a_black_border(image_format):
    content = encode_image(image_format, {})
    with pytest.raises(DrupeError, match="filled with zeros"):
        decode_content(content[: len(content) // 2 + 200].ljust(len(content), b"\0"))
    bordered = np.pad(IMAGE, [(20, 20), (20, 20), (0, 0)])
    np.testing.assert_array_equal(decode_content(encode_image(image_format, {}, bordered)), bordered)


@pytest.mark.parametrize("encoding", JPEG_ENCODINGS)
@pytest.mark.parametrize("deviation", JPEG_DEVIATIONS)
def test_jpeg_deviation_is_read_and_does_not_hide_damage(encoding, deviation):
    content = encode_image(*ENCODINGS[encoding])
    deviating_content = JPEG_DEVIATIONS[deviation](content)
    np.testing.assert_array_equal(decode_content(deviating_content), Image.open(io.BytesIO(content)))
    with pytest.raises(DrupeError, match="cut off or damaged"):
        decode_content(deviating_content[:5000] + deviating_content[7000:])


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("divisor", [1, 2, 4, 8])
def test_jpeg_pixels_match_pillow(subsampling, mode, divisor):
    buffer = io.BytesIO()
    Image.fromarray(IMAGE[:149, :199]).convert(mode).save(buffer, "JPEG", subsampling=subsampling)
    reference = Image.open(buffer)
    reference.draft("RGB", (199 // divisor, 149 // divisor))
    np.testing.assert_array_equal(decode_content(buffer.getvalue(), 1 / divisor), reference.convert("RGB"))


def test_heic_with_zeros_in_its_metadata_is_read():
    exif = Image.Exif()
    exif[0x927C] = bytes(5000)
    assert decode_content(encode_image("HEIF", {"exif": exif.tobytes()}, IMAGE[:64, :64])).shape == (64, 64, 3)


@pytest.mark.parametrize("encoding", ["webp", "avif", "png", "jpeg"])
def test_black_image_is_not_taken_for_zero_filled(encoding):
    assert decode_content(encode_image(*ENCODINGS[encoding], np.zeros((600, 800, 3), np.uint8))).max() <= 1


def test_convert_pil_image_rejects_a_damaged_file():
    content = encode_image(*ENCODINGS["jpeg"])
    with pytest.raises(DrupeError, match="cut off or damaged"):
        convert_pil_image(Image.open(io.BytesIO(content[:5000] + b"\xff\xd9")))


@requires_data
def test_decode_rejects_a_tiled_heic_with_missing_tiles():
    content = (DATA_DIRECTORY / "camera-files/iphone_13_pro_max.HEIC").read_bytes()
    for damaged_content in create_damaged_copies(content):
        with pytest.raises(DrupeError, match="cut off or damaged"):
            decode_content(damaged_content)


def test_data_check_names_a_damaged_image(tmp_path, run_command):
    save_synthetic_dataset(tmp_path, {"train": 2})
    path = next(path for path in sorted(tmp_path.rglob("*")) if path.suffix in (".jpg", ".png"))
    path.write_bytes(encode_image(*ENCODINGS["jpeg"])[:5000] + b"\xff\xd9")
    assert f"{path.name}: cannot be read: it is cut off or damaged" in str(
        run_command("data", "check", tmp_path, "--json").json
    )
