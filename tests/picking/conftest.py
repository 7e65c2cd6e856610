import pytest

import drupe


@pytest.fixture(scope="package")
def apple_detector():
    return drupe.load("apple")


@pytest.fixture(scope="package")
def mango_detector():
    return drupe.load("mango")


@pytest.fixture
def stub_detector(stub_runtime):
    return drupe.load("litchi")
