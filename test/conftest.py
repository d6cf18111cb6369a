import os
from pathlib import Path

import pytest
import rooms
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def recording():
    return rooms.record()


@pytest.fixture(scope="session")
def test_data():
    folder = Path(os.environ.get("GROUP3D_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "scenes").is_dir():
        pytest.skip("the scenes with truth are not there; set GROUP3D_TEST_DATA")
    return folder
