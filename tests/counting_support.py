"""Inputs and processes that the tests of counting share."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

from support import save_image

from drupe.detection.detector import Detector
from drupe.synthetic.canopy import draw_canopy

STUB_COMMAND = (sys.executable, "-B", str(Path(__file__).with_name("stub_runtime.py")))


def draw_fruit(count, seed=0):
    return draw_canopy("litchi", count, (320, 240), 30, seed)[0]


def save_canopy(path, count, seed=0):
    return save_image(path, draw_fruit(count, seed))


def save_numbered_images(directory, image_count):
    """Image `index` has `1 + index % 5` fruit."""
    for index in range(image_count):
        if index < 5:
            save_canopy(directory / f"{index:04}.jpg", 1 + index, seed=index)
        else:
            shutil.copyfile(directory / f"{index % 5:04}.jpg", directory / f"{index:04}.jpg")
    return directory


def get_counts(document):
    return [entry["count"] for entry in document["files"]]


def record_detector_calls(monkeypatch):
    """Return a list that gets the size of each image that is counted."""
    sizes, detect_with_warnings = [], Detector.detect_with_warnings

    def record_call(detector, image, *arguments):
        sizes.append(image.size_wh)
        return detect_with_warnings(detector, image, *arguments)

    monkeypatch.setattr(Detector, "detect_with_warnings", record_call)
    return sizes


def start_process(*command):
    return subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_until(condition, process, timeout_seconds=120):
    """Return the first truthy result of `condition`. Fail if `process` exits before that."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result
