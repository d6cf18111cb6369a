"""A known room costs the models little, and a change in it is still mapped."""

from dataclasses import replace

import numpy as np
import pytest
from paint import PaintSegmenter
from rooms import FURNITURE, Thing, assert_finds, look_at, orbit, record

from group3d import Config, Detector
from group3d.models.stack import Models

TABLE, BOWL, CHAIR, OTHER_CHAIR = FURNITURE
LAP = orbit(24)
PICTURE = Thing("gizmo", (3.5, 0, 1.3), (0.002, 0.8, 0.6))


class Patrol:
    """Two minutes pass before each lap."""

    def __init__(self, **settings):
        self.segmenter, self.now_s, self.rng = PaintSegmenter(), 0, np.random.default_rng(0)
        self.detector = Detector(Config(device="cpu", **settings), Models(self.segmenter))

    def lap(self, things, poses=LAP, pause_s=120, gain=1.0):
        """Returns the views that the segmenter saw."""
        before, self.now_s = self.segmenter.opened, self.now_s + pause_s
        for view, _ in record(things, poses):
            self.now_s += 1
            pose = view.world_T_camera.copy()
            pose[:3, 3] += self.rng.normal(0, 0.005, 3)
            rgb = (view.rgb * gain).astype(np.uint8)
            self.detector.process(
                replace(view, name=str(self.now_s), stamp_ns=self.now_s * 10**9, world_T_camera=pose, rgb=rgb)
            )
        return self.segmenter.opened - before


def test_a_second_lap_is_free_until_a_refresh_is_due_or_a_name_is_added():
    patrol = Patrol()
    assert [patrol.lap(FURNITURE, pause_s=pause_s) for pause_s in (0, 120, 120, 400, 120)] == [24, 0, 0, 24, 0]
    assert patrol.lap(FURNITURE, gain=0.85) == 0
    patrol.detector.add_labels(["gizmo"])
    assert patrol.lap(FURNITURE) == 24
    assert_finds(patrol.detector.finish(), FURNITURE)


def test_a_room_that_was_first_seen_in_the_dark_is_looked_at_again():
    patrol = Patrol()
    assert [patrol.lap(FURNITURE, gain=gain) for gain in (0.2, 1)] == [24, 24]


@pytest.mark.parametrize(
    "changed", [[TABLE, CHAIR, OTHER_CHAIR], [TABLE, BOWL, replace(CHAIR, center=(1.2, -0.9, 0.45))]]
)
def test_a_change_is_mapped_and_so_is_its_undoing(changed):
    patrol = Patrol()
    for things in (FURNITURE, changed, FURNITURE):
        patrol.lap(things)
        assert_finds(patrol.detector.update(), things)


def test_a_parked_camera_stops_looking_and_still_sees_a_picture_go():
    patrol, poses = Patrol(extra_labels=["gizmo"]), [look_at((1.5, 0, 1.3), PICTURE.center)] * 30
    assert [patrol.lap([PICTURE], poses), patrol.lap([PICTURE], poses)] == [7, 0]
    assert len(patrol.detector.update()) == 1
    assert [patrol.lap([], poses), patrol.lap([], poses)] == [7, 0]
    assert patrol.detector.update() == ()
