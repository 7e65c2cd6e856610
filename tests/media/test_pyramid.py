import numpy as np
import pytest
from PIL import Image
from support import create_texture, save_image

from drupe.errors import UsageError
from drupe.media.image import ImageFile
from drupe.media.pyramid import ImagePyramid, create_pyramid

IMAGE = create_texture(1)


@pytest.fixture(scope="module")
def white_square_path(tmp_path_factory):
    """A black image of odd size, with a white square centered at (2560, 1760)."""
    image = np.zeros((2403, 3301, 3), np.uint8)
    image[1600:1920, 2400:2720] = 255
    return save_image(tmp_path_factory.mktemp("pyramid") / "square.jpg", image)


@pytest.mark.parametrize("scale", [1, 0.71, 0.5, 0.25, 0.18, 0.0625])
def test_resize_scales_coordinates_exactly(white_square_path, scale):
    gray = ImagePyramid(white_square_path).resize(scale)[..., 0]
    centroid_xy = [np.average(np.arange(len(profile)) + 0.5, weights=profile) for profile in (gray.sum(0), gray.sum(1))]
    assert centroid_xy == pytest.approx([2560 * scale, 1760 * scale], abs=0.1)


@pytest.mark.parametrize("channel_order", ["rgb", "bgr"])
def test_create_pyramid_applies_channel_order_only_to_arrays(tmp_path, channel_order):
    path = save_image(tmp_path / "image.png", IMAGE)
    array = IMAGE if channel_order == "rgb" else IMAGE[..., ::-1]
    for source in (array, path, str(path), ImageFile.open(path), Image.fromarray(IMAGE), ImagePyramid(IMAGE)):
        np.testing.assert_array_equal(create_pyramid(source, channel_order).resize(1), IMAGE)


@pytest.mark.parametrize("channel_order", ["rgb", "bgr"])
@pytest.mark.parametrize("image", [IMAGE[..., 0], IMAGE.astype(float), IMAGE[:0], Image.new("RGB", (0, 0)), None, 3])
def test_create_pyramid_rejects_invalid_image(image, channel_order):
    with pytest.raises(UsageError, match=r"image must be .*RGB"):
        create_pyramid(image, channel_order)


def test_create_pyramid_rejects_unknown_channel_order():
    with pytest.raises(UsageError, match="channel_order must be 'rgb' or 'bgr', got 'hsv'"):
        create_pyramid(IMAGE, "hsv")
