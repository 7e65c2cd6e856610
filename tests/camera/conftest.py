import pytest


@pytest.fixture
def rs():
    """The RealSense SDK, whose wheel needs the system's libusb."""
    return pytest.importorskip("pyrealsense2", exc_type=ImportError)
