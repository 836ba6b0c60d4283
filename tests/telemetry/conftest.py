from contextlib import closing

import pytest

from tests.telemetry.collector import Collector


@pytest.fixture
def collector():
    with closing(Collector()) as server:
        yield server
