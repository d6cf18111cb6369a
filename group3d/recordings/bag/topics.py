"""Which of a bag's topics are the camera's, and where its poses come from."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

from group3d.camera.calibration import names_rectified
from group3d.camera.image_messages import DEPTH_TYPES, encoding_of
from group3d.camera.packets import COMPRESSED, IMAGE, INFO, ODOMETRY, POSE, POSE_WITH_COVARIANCE, TRANSFORM, frame_name
from group3d.config import Config
from group3d.errors import InputError, ViewError
from group3d.recordings.bag.files import Topic

POSE_KINDS = (POSE, POSE_WITH_COVARIANCE, TRANSFORM, ODOMETRY)
_TRANSPORT = re.compile(r"/compressed(Depth)?$")
_PROCESSED = re.compile(r"image_(raw|color|rect|rect_color)$")
_NO_CAMERA = re.compile(r"confidence|disparity|overlay|debug|mask|segment|depth", re.IGNORECASE)
_NO_TRAJECTORY = re.compile(r"goal|initialpose|target|setpoint|waypoint|clicked", re.IGNORECASE)


@dataclass(frozen=True)
class CameraTopics:
    image: str
    frame: str
    depth: str | None
    camera_info: str | None
    depth_camera_info: str | None


def _shared(one: str, other: str) -> int:
    """How many leading parts two topic names share."""
    parts = zip(one.strip("/").split("/"), other.strip("/").split("/"), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], parts)))


def _best(names: Sequence[str], *merits: Callable[[str], Any]) -> list[str]:
    """Those that are best by the first merit, of those the best by the second, and so on."""
    scores = {name: [merit(name) for merit in merits] for name in names}
    return [name for name in names if scores[name] == max(scores.values())]


class TopicSelector:
    def __init__(self, topics: Mapping[str, Topic], config: Config, title: str) -> None:
        self._topics, self._config, self._title = dict(sorted(topics.items())), config, title
        self._firsts: dict[str, Any] = {}
        for name, topic in self._topics.items():
            for packet in reversed(topic.samples) if topic.kind in (IMAGE, COMPRESSED, INFO) else ():
                with contextlib.suppress(ViewError):
                    self._firsts[name] = packet.open()

    def of_kind(self, *kinds: str) -> list[str]:
        return [name for name, topic in self._topics.items() if topic.kind in kinds]

    def cameras(self) -> list[CameraTopics]:
        config, image_topics = self._config, self.of_kind(IMAGE, COMPRESSED)
        images = self.given("image_topic", image_topics) or [self._only_image(image_topics)]
        depths, infos = self.given("depth_topic", image_topics), self.given("info_topic", self.of_kind(INFO))
        if {len(depths), len(infos)} - {0, len(images)}:
            raise InputError("give one depth_topic and one info_topic for each image_topic, or none")
        cameras = []
        for index, image in enumerate(images):
            info = infos[index] if infos else self._color_info(image, bool(config.camera_intrinsics) and not index)
            depth = (
                depths[index] if depths else self._depth(image, [name for name in image_topics if name not in images])
            )
            frame = (not index and config.camera_frame) or self._frame(image) or self._frame(info or "")
            cameras.append(CameraTopics(image, frame, depth, info, depth and self._depth_info(depth, image, info)))
        return cameras

    def given(self, setting: str, choices: Sequence[str]) -> list[str]:
        """The topics that a setting names. The leading slash and the transport's suffix may be left out."""
        known = {_TRANSPORT.sub("", name).strip("/"): name for name in choices} | {n.strip("/"): n for n in choices}
        names = [name.strip().strip("/") for name in getattr(self._config, setting).split(",") if name.strip()]
        for name in names:
            if name not in known:
                fix = f"set {setting} to one of {', '.join(choices)}" if choices else "it has none of that type"
                raise InputError(f"{self._title} has no such topic as /{name}; {fix}")
        return [known[name] for name in names]

    def one(self, setting: str, choices: Sequence[str]) -> str | None:
        if len(choices) > 1:
            raise InputError(f"{self._title} leaves a choice; set {setting} to one of {', '.join(choices)}")
        return choices[0] if choices else None

    def trajectories(self, *kinds: str) -> list[str]:
        return [name for name in self.of_kind(*kinds) if not _NO_TRAJECTORY.search(name)]

    def nearest_poses(self, choices: Sequence[str], cameras: Sequence[CameraTopics]) -> list[str]:
        """For each camera the one in its namespace, or one for all of them, or none."""
        nearest = [self.one("pose_topic", _best(choices, partial(_shared, camera.image))) for camera in cameras]
        return [name for name in (nearest if len(set(nearest)) > 1 else nearest[:1]) if name]

    def _frame(self, name: str) -> str:
        return frame_name(self._firsts[name].header.frame_id) if name in self._firsts else ""

    def _encoding(self, name: str) -> str:
        return encoding_of(self._firsts[name]) if name in self._firsts else ""

    def _is_depth(self, name: str) -> bool:
        if re.search("confidence|disparity|infra|/ir/", name):
            return False
        return self._encoding(name) in DEPTH_TYPES or name.endswith("/compressedDepth")

    def _one_form(self, names: Sequence[str]) -> list[str]:
        """Of an image that was recorded both raw and compressed, or both distorted and rectified, the plainest."""
        groups: dict[str, list[str]] = {}
        for name in names:
            groups.setdefault(_PROCESSED.sub("image", _TRANSPORT.sub("", name)), []).append(name)

        def plainness(name: str) -> tuple[bool, ...]:
            return self._topics[name].kind == IMAGE, name.endswith("Depth"), not names_rectified(name)

        return [max(group, key=plainness) for group in groups.values()]

    def _only_image(self, image_topics: Sequence[str]) -> str:
        images = _best(
            self._one_form([name for name in image_topics if not self._is_depth(name)]),
            lambda name: not _NO_CAMERA.search(name),
            lambda name: not re.search("infra|/ir/", name, re.IGNORECASE),
        )
        if image := self.one("image_topic", images):
            return image
        listed = ", ".join(list(self._topics)[:20])
        raise InputError(f"{self._title} has no colour image; record one, or set image_topic. It has {listed}")

    def _may_belong(self, name: str, image: str, others: Sequence[str]) -> bool:
        """Not if it is in another frame, and nearer by name to another image."""
        same_frame = bool(self._frame(image)) and self._frame(name) == self._frame(image)
        return same_frame or all(_shared(name, other) <= _shared(name, image) for other in others)

    def _infos_near(self, image: str) -> list[str]:
        folder, frame = _TRANSPORT.sub("", image).rpartition("/")[0], self._frame(image)
        return _best(
            [name for name in self.of_kind(INFO) if self._may_belong(name, image, self.of_kind(IMAGE, COMPRESSED))],
            lambda name: name == f"{folder}/camera_info",
            lambda name: bool(frame) and self._frame(name) == frame,
            lambda name: _shared(name, image),
            lambda name: ("depth" in name.lower()) == self._is_depth(image),
        )

    def _color_info(self, image: str, overridden: bool) -> str | None:
        if overridden:
            return None
        if info := self.one("info_topic", self._infos_near(image)):
            return info
        raise InputError(f"{self._title} has no CameraInfo for {image}; record it, or set camera_intrinsics")

    def _depth_info(self, depth: str, image: str, color_info: str | None) -> str | None:
        """None unless it is plainly the depth camera's own."""
        info = next(iter(self._infos_near(depth)), None)
        if info is None or info == color_info:
            return None
        own_frame = self._frame(info) == self._frame(depth) != self._frame(image)
        return info if own_frame or _shared(info, depth) > _shared(info, image) else None

    def _depth(self, image: str, image_topics: Sequence[str]) -> str | None:
        colors = [name for name in self.of_kind(IMAGE, COMPRESSED) if not _NO_CAMERA.search(name)]
        colors = [name for name in colors if not self._is_depth(name)]
        depths = _best(
            self._one_form(
                [name for name in image_topics if self._is_depth(name) and self._may_belong(name, image, colors)]
            ),
            lambda name: self._frame(name) == self._frame(image),
            lambda name: _shared(name, image),
            lambda name: "depth" in name.lower(),
        )
        if not depths and self._config.depth == "sensor":
            raise InputError(f"{self._title} has no depth topic; set depth_topic, or set depth to stereo")
        return self.one("depth_topic", depths)
