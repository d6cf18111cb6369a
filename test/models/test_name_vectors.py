import numpy as np
import pytest

from group3d.models import name_vectors
from group3d.models.name_vectors import NameVectors


class Tower:
    def __init__(self):
        self.asked = []

    def __call__(self, names):
        self.asked += names
        return np.array([[len(name) / 7, ord(name[0])] for name in names])


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(name_vectors.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(name_vectors, "model_folder", lambda name: tmp_path / "revision")
    return tmp_path / "assets" / "group3d" / "revision.safetensors"


def test_a_name_is_encoded_once_across_restarts_and_comes_back_the_same(cache):
    tower, names = Tower(), ["gizmo", "../\u00fc\n", "gizmo"]
    first = NameVectors("own/model", tower)(names)
    assert (NameVectors("own/model", tower)([*names, "new"])[:3] == first).all()
    assert tower.asked == [*names[:2], "new"]


def test_a_damaged_or_unwritable_cache_only_costs_time(cache):
    expected = NameVectors("own/model", tower := Tower())(["gizmo"])
    cache.write_bytes(cache.read_bytes()[:-1])
    assert (NameVectors("own/model", tower)(["gizmo"]) == expected).all()
    cache.unlink()
    cache.mkdir()
    assert (NameVectors("own/model", tower)(["gizmo"]) == expected).all()
    assert tower.asked == ["gizmo"] * 3


def test_a_model_in_a_folder_is_not_cached(cache, tmp_path):
    NameVectors(str(tmp_path), Tower())(["gizmo"])
    assert not cache.exists()
