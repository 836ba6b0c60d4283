import pytest

from tests.undo.projects import Scratch


@pytest.fixture
def scratch(tmp_path):
    return Scratch(tmp_path)
