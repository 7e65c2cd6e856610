import io
import struct

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms
from support import create_texture

from drupe.media.image import ImageFile, convert_pil_image

pillow_heif.register_heif_opener()

IMAGE = create_texture(1, (96, 64))
LINEAR = np.where(IMAGE <= 10, IMAGE / 255 / 12.92, ((IMAGE / 255 + 0.055) / 1.055) ** 2.4)
# Published matrices from linear sRGB.
TO_ADOBE_RGB = np.array([[0.7151, 0.2849, 0], [0, 1, 0], [0, 0.0412, 0.9588]])
TO_DISPLAY_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
D65 = (0.3127, 0.3290, 1.0)
P3_PRIMARIES = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
BT2020_PRIMARIES = (0.708, 0.292, 0.170, 0.797, 0.131, 0.046)
PROFILES = {
    "adobe rgb": (imagecodecs.cms_profile("adobergb"), TO_ADOBE_RGB),
    "p3": (imagecodecs.cms_profile("rgb", whitepoint=D65, primaries=P3_PRIMARIES, gamma=2.2), TO_DISPLAY_P3),
    "bt2020": (imagecodecs.cms_profile("rgb", whitepoint=D65, primaries=BT2020_PRIMARIES, gamma=2.2), TO_BT2020),
}


def quantize_signal(signal, white_level=255, dtype=np.uint8):
    return (signal * white_level).round().astype(dtype)


def encode_image(image, image_format, **options):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, image_format, **options)
    return buffer.getvalue()


def decode_content(content):
    return ImageFile.open("image", lambda: content).decode()[0]


def compute_error(actual, expected=IMAGE):
    return np.abs(actual.astype(float) - expected).mean()


@pytest.mark.parametrize("profile_name", PROFILES)
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_icc_profile_is_converted_to_srgb(profile_name, image_format):
    profile, matrix = PROFILES[profile_name]
    stored = quantize_signal((LINEAR @ matrix.T) ** (1 / 2.2))
    options = {"JPEG": {"quality": 100, "subsampling": 0}, "WEBP": {"lossless": True}}.get(image_format, {})
    content = encode_image(stored, image_format, icc_profile=profile, **options)
    assert compute_error(decode_content(content)) < 1.2 < 2 < compute_error(stored)
    loaded_image = Image.open(io.BytesIO(content)).copy()
    np.testing.assert_array_equal(convert_pil_image(loaded_image), decode_content(content))


def test_adobe_rgb_is_recognized_from_exif():
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.IFD.Interop: {ExifTags.Interop.InteropIndex: "R03"}}
    stored = quantize_signal((LINEAR @ TO_ADOBE_RGB.T) ** (1 / 2.2))
    assert compute_error(decode_content(encode_image(stored, "JPEG", exif=exif, quality=100, subsampling=0))) < 1.2


def test_gray_profile_is_converted_to_srgb():
    profile = imagecodecs.cms_profile("gray", gamma=1.4)
    content = encode_image(quantize_signal(LINEAR[..., 0] ** (1 / 1.4)), "PNG", icc_profile=profile)
    assert compute_error(decode_content(content), IMAGE[..., [0, 0, 0]]) < 1


@pytest.mark.parametrize(
    "profile",
    [
        ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        imagecodecs.cms_profile("gray", gamma=1.4),
        PROFILES["p3"][0][:200],
        b"not a profile",
    ],
    ids=["srgb", "mismatched", "truncated", "invalid"],
)
def test_srgb_and_unusable_profiles_leave_pixels_unchanged(profile):
    np.testing.assert_array_equal(decode_content(encode_image(IMAGE, "PNG", icc_profile=profile)), IMAGE)


@pytest.mark.parametrize("transfer", [16, 18], ids=["pq", "hlg"])
@pytest.mark.parametrize("image_format", ["HEIF", "AVIF"])
def test_hdr_image_is_converted_to_sdr(transfer, image_format):
    nits = 203 * (IMAGE / 255) ** 2.4 @ TO_BT2020.T  # BT.2408's display-referred mapping
    if transfer == 16:
        power = (nits / 10_000) ** (2610 / 16384)
        signal = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    else:
        scene = (nits / 1000) ** (1 / 1.2)
        log_segment = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-6)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), log_segment)
    if image_format == "AVIF":
        options = {"bitspersample": 10, "primaries": 9, "transfer": transfer, "speed": 10}
        content = imagecodecs.avif_encode(quantize_signal(signal, 1023, np.uint16), **options)
    else:
        buffer = io.BytesIO()
        heif_file = pillow_heif.from_bytes("RGB;16", (96, 64), quantize_signal(signal, 65535, np.uint16).tobytes())
        heif_file.save(buffer, quality=-1, chroma=444, color_primaries=9, transfer_characteristics=transfer)
        content = buffer.getvalue()
    assert compute_error(decode_content(content)) < 3 < 10 < compute_error(quantize_signal(signal))


@pytest.mark.parametrize("profile_name", PROFILES)
def test_matrix_profile_matches_littlecms(profile_name):
    profile = PROFILES[profile_name][0]
    colors = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    expected = ImageCms.profileToProfile(Image.fromarray(colors), io.BytesIO(profile), ImageCms.createProfile("sRGB"))
    assert compute_error(decode_content(encode_image(colors, "PNG", icc_profile=profile)), np.asarray(expected)) < 0.5


def test_cmyk_profile_is_converted_to_srgb():
    """The profile maps black ink to darkness and ignores the other inks, unlike Pillow's own conversion."""
    identity_matrix, ramp = struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16)), bytes(range(256))
    lab_grid = bytes([255, 128, 128, 0, 128, 128] * 8)
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity_matrix + ramp * 4 + lab_grid + ramp * 3
    header = struct.pack(">I4xI12s12x4s", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp").ljust(128, b"\0")
    profile = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    for image_format in ("JPEG", "TIFF"):
        buffer = io.BytesIO()
        Image.new("CMYK", (16, 16), (255, 0, 0, 128)).save(buffer, image_format, icc_profile=profile)
        np.testing.assert_allclose(decode_content(buffer.getvalue()), 119, atol=3)  # sRGB of L* = 50
