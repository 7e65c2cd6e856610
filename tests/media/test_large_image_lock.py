from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from drupe.media.large_image_lock import LargeImageLock


@pytest.mark.parametrize("held_size_wh", [(6000, 4000), None])
def test_lock_blocks_only_large_images(held_size_wh):
    lock = LargeImageLock()

    def process_image(size_wh):
        with lock.acquire(size_wh):
            return size_wh

    with ThreadPoolExecutor(2) as executor:
        with lock.acquire(held_size_wh):
            large, small = executor.submit(process_image, (6000, 4000)), executor.submit(process_image, (4000, 3000))
            assert small.result(timeout=10) == (4000, 3000)
            assert large in wait([large], timeout=0.05).not_done
        assert large.result(timeout=10) == (6000, 4000)
