import io

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from image_support import assert_decoded_or_rejected
from PIL import Image
from support import create_texture

from drupe import DrupeError
from drupe.media.image import ImageFile, convert_pil_image

IMAGE = cv2.normalize(create_texture(1, (64, 48)), None, 0, 255, cv2.NORM_MINMAX)
GDAL_METADATA, GDAL_NODATA, ORIENTATION = 42112, 42113, 274


def assert_decodes_to(path, expected):
    image_file = ImageFile.open(path)
    assert image_file.size_wh == expected.shape[1::-1]
    np.testing.assert_allclose(image_file.decode()[0], expected, atol=1)


def save_named_bands(path, bands, names):
    items = "".join(
        f'<Item name="DESCRIPTION" sample="{index}" role="description">{name}</Item>'
        for index, name in enumerate(names)
    )
    tags = [(GDAL_METADATA, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>")]
    tifffile.imwrite(path, bands, photometric="minisblack", planarconfig="contig", extratags=tags)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("bit_count", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("channels", [[0], [0, 1, 2]])
def test_decode_scales_by_the_bit_depth_in_use(tmp_path, suffix, bit_count, channels):
    path = tmp_path / f"deep.{suffix}"
    cv2.imwrite(path, IMAGE[..., channels[::-1]].astype(np.uint16) << bit_count - 8)
    expected = IMAGE[..., (channels * 3)[:3]]
    assert_decodes_to(path, expected)
    with Image.open(path) as pil_image:
        np.testing.assert_allclose(convert_pil_image(pil_image), expected, atol=1)


@pytest.mark.parametrize(
    ("dtype", "white_level"),
    [("u1", 255), ("u2", 65535), ("i2", 4095), ("u4", 65535), ("f2", 1), ("f4", 1), ("f4", 255), ("f8", 65535)],
)
@pytest.mark.parametrize("band_count", [3, 4, 5])
@pytest.mark.parametrize("planarconfig", ["contig", "separate", None])
def test_decode_reads_the_first_three_bands(tmp_path, dtype, white_level, band_count, planarconfig):
    bands = (np.dstack([IMAGE, IMAGE[::-1]])[..., :band_count] * (white_level / 255)).astype(dtype)
    bands = bands if planarconfig == "contig" else np.moveaxis(bands, 2, 0)
    options = {"photometric": "minisblack", "planarconfig": planarconfig, "compression": "lzw"}
    tifffile.imwrite(tmp_path / "bands.tif", bands, **options)
    assert_decodes_to(tmp_path / "bands.tif", IMAGE)


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "deflate", "zstd", "lzma", "packbits"])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("<u2", {"rowsperstrip": 5, "predictor": 2}),
        (">u2", {"tile": (32, 48), "predictor": 2}),
        ("<f4", {"tile": (32, 48), "predictor": 3}),
        (">f4", {"rowsperstrip": 20, "predictor": 3, "bigtiff": True}),
        (">f8", {}),
    ],
)
def test_decode_reads_each_compression_and_segment_layout(tmp_path, compression, dtype, options):
    options = options | {"compression": compression} if compression else options | {"predictor": None}
    tifffile.imwrite(tmp_path / "bands.tif", (IMAGE * 16.0).astype(dtype), photometric="rgb", **options)
    assert_decodes_to(tmp_path / "bands.tif", IMAGE)


def test_decode_reads_packed_integers(tmp_path):
    tifffile.imwrite(tmp_path / "packed.tif", IMAGE[:, :63] * np.uint16(16), photometric="rgb", bitspersample=12)
    assert_decodes_to(tmp_path / "packed.tif", IMAGE[:, :63])


def test_decode_fills_the_omitted_tiles_of_a_sparse_file(tmp_path):
    tiles, expected = iter([IMAGE[:, :32] * np.uint16(16), None]), IMAGE.copy()
    tifffile.imwrite(tmp_path / "sparse.tif", tiles, shape=IMAGE.shape, dtype="u2", tile=(48, 32), photometric="rgb")
    expected[:, 32:] = 0
    assert_decodes_to(tmp_path / "sparse.tif", expected)


def test_decode_names_an_unsupported_compression(tmp_path):
    tifffile.imwrite(tmp_path / "lerc.tif", IMAGE / 255, photometric="rgb", compression="lerc")
    with pytest.raises(DrupeError, match="LERC compression is not supported"):
        ImageFile.open(tmp_path / "lerc.tif").decode()


@pytest.mark.parametrize("compression", ["lzw", "zlib"])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_decode_rejects_a_zero_filled_segment(tmp_path, compression, dtype):
    path = tmp_path / "bands.tif"
    tifffile.imwrite(path, IMAGE.astype(dtype), photometric="rgb", compression=compression)
    path.write_bytes(path.read_bytes()[:-2000] + bytes(2000))
    with pytest.raises(DrupeError, match=r"cut off or damaged|broken data stream"):
        ImageFile.open(path).decode()


def test_decode_selects_bands_by_name(tmp_path):
    save_named_bands(tmp_path / "bands.tif", IMAGE[..., [2, 1, 0, 1]] / 255, ["Blue", "Green", "Red", "NIR"])
    assert_decodes_to(tmp_path / "bands.tif", IMAGE)
    save_named_bands(tmp_path / "bands.tif", IMAGE / 255, ["Green", "Red", "NIR"])
    with pytest.raises(DrupeError, match="red, green and blue bands are required, got green, red, nir"):
        ImageFile.open(tmp_path / "bands.tif")


@pytest.mark.parametrize("nodata", [np.nan, -10000, 3e38])
def test_decode_ignores_missing_samples(tmp_path, nodata):
    bands, expected = (IMAGE / 255).astype(np.float32), IMAGE.copy()
    bands[:10], expected[:10] = nodata, 0
    tifffile.imwrite(tmp_path / "ortho.tif", bands, photometric="rgb", extratags=[(GDAL_NODATA, "s", 0, str(nodata))])
    assert_decodes_to(tmp_path / "ortho.tif", expected)


def test_decode_applies_alpha_and_orientation_to_deep_bands(tmp_path):
    bands, expected = np.dstack([IMAGE * np.uint16(16), np.full((48, 64), 65535, np.uint16)]), IMAGE.copy()
    bands[:10, :, 3], expected[:10] = 0, 255
    options = {"photometric": "rgb", "extrasamples": ["unassalpha"], "extratags": [(ORIENTATION, "H", 1, 6)]}
    tifffile.imwrite(tmp_path / "ortho.tif", bands, **options)
    assert_decodes_to(tmp_path / "ortho.tif", np.rot90(expected, -1))


def test_open_accepts_overviews_and_rejects_several_images(tmp_path):
    with tifffile.TiffWriter(tmp_path / "overviews.tif") as writer:
        writer.write(IMAGE, metadata=None)
        writer.write(IMAGE[::2, ::2], subfiletype=1, metadata=None)
    assert_decodes_to(tmp_path / "overviews.tif", IMAGE)
    Image.fromarray(IMAGE).save(tmp_path / "pages.tif", save_all=True, append_images=[Image.fromarray(IMAGE[::-1])])
    with pytest.raises(DrupeError, match="holds 2 images"):
        ImageFile.open(tmp_path / "pages.tif")


def test_open_rejects_the_preview_of_a_raw_file(tmp_path):
    tifffile.imwrite(tmp_path / "raw.tif", IMAGE, subfiletype=1)
    with pytest.raises(DrupeError, match="raw file"):
        ImageFile.open(tmp_path / "raw.tif")


def test_decode_rejects_truncated_and_oversized_bands(tmp_path, monkeypatch):
    path = tmp_path / "bands.tif"
    tifffile.imwrite(path, IMAGE / 255, photometric="rgb")
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(DrupeError, match="cut off or damaged"):
        ImageFile.open(path).decode()
    monkeypatch.setattr("drupe.media.tiff_bands.MAX_DECODED_BYTES", 1000)
    with pytest.raises(DrupeError, match="exceed the limit"):
        ImageFile.open(path)


@pytest.mark.filterwarnings("ignore")
@given(byte_by_offset=st.dictionaries(st.integers(4, 299), st.integers(0, 255), min_size=1, max_size=2))
def test_corrupt_band_header_decodes_or_raises_drupe_error(byte_by_offset):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, IMAGE / 255, photometric="rgb")
    content = bytearray(buffer.getvalue())
    for offset, value in byte_by_offset.items():
        content[offset] = value
    assert_decoded_or_rejected(content)
