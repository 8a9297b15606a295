"""The axes that the pictures are drawn on."""

import pytest
from matplotlib import pyplot


@pytest.fixture
def ax():
    yield pyplot.subplots()[1]
    pyplot.close("all")
