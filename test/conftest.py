import os
from pathlib import Path

import pytest
import rooms
import torch
from hypothesis import settings
from stand_in_gpu import StandInGpu

from group3d.device import _cuda_failure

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


@pytest.fixture
def stand_in_gpu(monkeypatch):
    monkeypatch.setattr("group3d.device._cuda_failure", _cuda_failure.__wrapped__)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    with StandInGpu() as gpu:
        yield gpu


@pytest.fixture
def cuda(request):
    """Makes the device `cuda` usable: a real GPU where there is one, else the stand-in."""
    if not torch.cuda.is_available():
        request.getfixturevalue("stand_in_gpu")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture
def lossless_deferral(monkeypatch):
    """The painted segmenter goes by exact colours, which a JPEG does not keep."""
    monkeypatch.setattr("group3d.perception.view_selection.encoded", lambda rgb: rgb)
    monkeypatch.setattr("group3d.perception.view_selection.decoded", lambda rgb: rgb)
