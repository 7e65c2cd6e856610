import numpy as np
import pytest

from drupe.media.bit_depth import reduce_to_8_bits

LEVELS = np.arange(256, dtype=np.uint8).reshape(16, 16)


@pytest.mark.parametrize("bit_count", [10, 12, 14, 16])
def test_reduce_to_8_bits_restores_shifted_and_stretched_levels(bit_count):
    for gain in 2 ** (bit_count - 8), (2**bit_count - 1) / 255:
        np.testing.assert_array_equal(reduce_to_8_bits((LEVELS * float(gain)).round().astype(np.uint16)), LEVELS)


@pytest.mark.parametrize("white", [1, 255, 65535])
def test_reduce_to_8_bits_restores_floating_point_levels(white):
    np.testing.assert_array_equal(reduce_to_8_bits((LEVELS / 255 * white).astype(np.float32)), LEVELS)
