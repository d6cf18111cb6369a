"""From streams of images, depth and poses to keyframes. Images are passed through unopened."""

from __future__ import annotations

import bisect
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from group3d.geometry.transforms import interpolate
from group3d.types import Array

T = TypeVar("T")
WAITING_IMAGES = 30
_POSES = 2_000
_MAX_POSE_GAP_NS = 500_000_000
_SAME_FRAME_NS = 10_000_000  # depth this little before an image is not bettered by the next
_CLOCK_JUMP_NS = 1_000_000_000


@dataclass(frozen=True, eq=False)
class Capture(Generic[T]):
    image: T
    depth: T
    world_T_camera: Array


class Pairing(Generic[T]):
    """An image waits for its depth and for the poses on both sides of its stamp. `skip` hears if none come."""

    def __init__(self, max_skew_s: float, skip: Callable[[str], None]) -> None:
        self._max_skew_ns, self._skip = round(max_skew_s * 1e9), skip
        self._images: deque[tuple[int, T]] = deque()
        self._depths: deque[tuple[int, T]] = deque(maxlen=WAITING_IMAGES)
        self._last_stamp_ns: int | None = None
        self._stamps: list[int] = []
        self._poses: list[Array] = []

    def add_image(self, stamp_ns: int, image: T) -> None:
        if stamp_ns == self._last_stamp_ns:  # unstamped images would all get one pose
            self._skip("it has the stamp of the image before; make the driver stamp each image")
            return
        self._last_stamp_ns = stamp_ns
        if self._images and stamp_ns < self._images[-1][0] - _CLOCK_JUMP_NS:
            self._images.clear()
        self._images.append((stamp_ns, image))

    def add_depth(self, stamp_ns: int, depth: T) -> None:
        if self._depths and stamp_ns < self._depths[-1][0] - _CLOCK_JUMP_NS:
            self._depths.clear()
        self._depths.append((stamp_ns, depth))

    def add_pose(self, stamp_ns: int, world_T_camera: Array) -> None:
        if self._stamps and stamp_ns < self._stamps[-1] - _CLOCK_JUMP_NS:
            self.forget_poses()
        index = bisect.bisect(self._stamps, stamp_ns)
        self._stamps.insert(index, stamp_ns)
        self._poses.insert(index, world_T_camera)
        del self._stamps[:-_POSES], self._poses[:-_POSES]

    def forget_poses(self) -> None:
        self._stamps, self._poses = [], []

    @property
    def overflows(self) -> bool:
        return len(self._images) > WAITING_IMAGES

    def take(self) -> list[Capture[T]]:
        """The images that can be paired by now."""
        captures = []
        while self._images:
            stamp_ns, image = self._images[0]
            answered = (
                self._stamps
                and self._depths
                and min(self._stamps[-1], self._depths[-1][0] + _SAME_FRAME_NS) >= stamp_ns
            )
            if not answered and not self.overflows:
                break
            self._images.popleft()
            if (depth := self._depth_at(stamp_ns)) is not None and (pose := self._pose_at(stamp_ns)) is not None:
                captures.append(Capture(image, depth, pose))
        return captures

    def _depth_at(self, stamp_ns: int) -> T | None:
        if not self._depths:
            self._skip("no depth arrives; remap depth to a depth image that is aligned to colour")
            return None
        skew_ns, depth = min(((abs(s - stamp_ns), d) for s, d in self._depths), key=lambda pair: pair[0])
        if skew_ns > self._max_skew_ns:
            self._skip(
                f"the nearest depth is {skew_ns / 1e6:.0f} ms from the image; synchronise them, or raise max_skew_s"
            )
            return None
        return depth

    def _pose_at(self, stamp_ns: int) -> Array | None:
        stamps, after = self._stamps, bisect.bisect_left(self._stamps, stamp_ns)
        if after < len(stamps) and stamps[after] == stamp_ns:
            return self._poses[after]
        if 0 < after < len(stamps) and (gap_ns := stamps[after] - stamps[after - 1]) <= _MAX_POSE_GAP_NS:
            return interpolate(self._poses[after - 1], self._poses[after], (stamp_ns - stamps[after - 1]) / gap_ns)
        self._skip("no pose at the image's stamp; publish camera_pose at 2 Hz or more, on the camera's clock")
        return None
