"""Error handling for the import of the RealSense SDK."""

from collections.abc import Iterator
from contextlib import contextmanager

from drupe.errors import DrupeError


@contextmanager
def convert_sdk_import_error() -> Iterator[None]:
    """Raise `DrupeError` if the SDK is installed, but the `with` body cannot load it."""
    try:
        yield
    except ModuleNotFoundError:  # the command line names the extra to install
        raise
    except ImportError as error:
        raise DrupeError(f"the RealSense SDK needs a system library, such as libusb: {error}") from error
