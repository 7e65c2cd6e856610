import pytest

from drupe import DrupeError
from drupe.media.image import ImageFile


def assert_decoded_or_rejected(content):
    """A corrupt file must decode to its declared size, or raise an error that names it."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("drupe.media.image.MAX_PIXELS", 10**6)  # a corrupt size must not slow the test
        try:
            image_file = ImageFile.open("corrupt", lambda: bytes(content))
            assert image_file.decode()[0].shape == (*image_file.size_wh[::-1], 3)
        except DrupeError as error:
            assert str(error).startswith("corrupt: ")
