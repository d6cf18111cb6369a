"""ROS 1 and ROS 2 bags as recordings. No ROS is needed."""

from __future__ import annotations

import contextlib
import logging
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

from group3d.camera.clock import Clock
from group3d.camera.correction import PoseCorrection
from group3d.camera.feed import CameraFeed, Listener
from group3d.camera.loop_closure import LoopClosure
from group3d.camera.packets import (
    ODOMETRY,
    PATH,
    POSE,
    POSE_WITH_COVARIANCE,
    RTABMAP_GRAPH,
    RTABMAP_INFO,
    TF_KINDS,
    TRANSFORM,
    Packet,
)
from group3d.camera.transform_tree import TransformTree
from group3d.config import Config
from group3d.errors import InputError, ViewError, kind_of
from group3d.recordings.bag.files import BagFiles, is_part, is_static
from group3d.recordings.bag.topics import POSE_KINDS, TopicSelector
from group3d.recordings.formats import Recording
from group3d.types import LazyView, SkippedView

_SLAM_START_NS = 30 * 10**9  # a map frame that first appears later than this is used only when it is asked for
logger = logging.getLogger(__name__)


def _add_transforms(tree: TransformTree, packet: Packet) -> None:
    with contextlib.suppress(ViewError):  # the views that miss this message are reported
        for transform in packet.open().transforms:
            tree.add(transform, is_static(packet.topic))


def _warning_once() -> Callable[[str], None]:
    warned = set[str]()

    def warn(text: str) -> None:
        if kind_of(text) not in warned:
            warned.add(kind_of(text))
            logger.warning("%s", text)

    return warn


class Bag(Recording):
    """A view's name is its header stamp in nanoseconds. Those of a second camera end in `_2`, and so on."""

    def __init__(self, path: Path, config: Config) -> None:
        self.title = (path.parent if path.name == "metadata.yaml" else path).resolve().name
        self._files = BagFiles(path)
        self._selector = TopicSelector(self._files.topics, config, str(path))
        self.cameras = self._selector.cameras()
        self._tf_topics = self._own_tf(self._selector.of_kind(*TF_KINDS))
        self._config, self._pose_topics = config, list[str]()
        self._choose_poses(path)
        self._slam_topics = self._choose_slam_topics()

    @staticmethod
    def matches(path: Path) -> bool:
        if path.name == "metadata.yaml":
            path = path.parent
        return any(map(is_part, path.iterdir())) if path.is_dir() else is_part(path)

    def lazy_views(self, only: Collection[str] | None = None) -> Iterator[LazyView | SkippedView]:
        return (item for item in self.stream(only) if not isinstance(item, PoseCorrection))

    def stream(self, only: Collection[str] | None = None) -> Iterator[LazyView | SkippedView | PoseCorrection]:
        ready = deque[LazyView | SkippedView | PoseCorrection]()
        clock = Clock()
        warn = _warning_once()
        loop_closure = LoopClosure(self._config, clock, warn)
        loop_closure.transforms = tree = self._static_tree(clock)
        listener = Listener(ready.append, lambda *why: ready.append(SkippedView(*why)), warn, logger.info)
        new_feed = partial(CameraFeed, self._config, tree, clock, loop_closure, listener)
        feeds, routes = self._feeds(partial(new_feed, only=None if only is None else frozenset(only)))
        for packet in self._files.packets({*routes, *self._tf_topics, *self._slam_topics}):
            for feed in feeds:  # before a message from after a pause can be taken for what they waited for
                feed.advance(packet.received_ns)
            if packet.kind in TF_KINDS:
                _add_transforms(tree, packet)
            elif packet.topic in self._slam_topics and (correction := loop_closure.receive(packet)):
                ready.append(correction)
            for feed, role in routes.get(packet.topic, ()):
                feed.add(role, packet)
            while ready:
                yield ready.popleft()
        for feed in feeds:
            feed.advance(None)
        yield from ready

    def _feeds(
        self, new_feed: Callable[[str, int], CameraFeed]
    ) -> tuple[list[CameraFeed], dict[str, list[tuple[CameraFeed, str]]]]:
        """A feed for each camera, and for each topic the feeds that take it, with its role there."""
        feeds, routes = [], dict[str, list[tuple[CameraFeed, str]]]()
        for index, camera in enumerate(self.cameras):
            pose = self._pose_topics[index % len(self._pose_topics)] if self._pose_topics else None
            feeds.append(feed := new_feed(pose or "", index))
            feed.depth_published = camera.depth is not None
            infos = {"camera_info": camera.camera_info, "depth_camera_info": camera.depth_camera_info}
            for role, topic in {"image": camera.image, "depth": camera.depth, "pose": pose, **infos}.items():
                if topic:
                    routes.setdefault(topic, []).append((feed, role))
                    for sample in self._files.topics[topic].samples[:1] if role in infos else ():
                        feed.add(role, sample)  # a latched one may be recorded after the first images
        return feeds, routes

    def _choose_slam_topics(self) -> list[str]:
        """Nav2's plans are paths too, so only one that is named for it counts."""
        paths = self._selector.of_kind(PATH)
        named = self._selector.given("path_topic", paths) or [name for name in paths if name.endswith("corrected_path")]
        return self._own(named or self._selector.of_kind(RTABMAP_GRAPH, RTABMAP_INFO))

    def _own(self, topics: Sequence[str]) -> list[str]:
        """Of several robots' topics, those in the camera's namespace."""
        robot = self.cameras[0].image.lstrip("/").partition("/")[0]
        return [name for name in topics if name.lstrip("/").startswith(f"{robot}/")] or list(topics)

    def _own_tf(self, topics: Sequence[str]) -> list[str]:
        """Robots in namespaces use the same frame names, so TF in the camera's namespace shuts out that in others."""
        image = "/" + self.cameras[0].image.lstrip("/")
        own = [name for name in topics if image.startswith("/" + name.lstrip("/").rpartition("/")[0])]
        return own if not all(map(is_static, own)) else list(topics)

    def _static_tree(self, clock: Clock) -> TransformTree:
        tree = TransformTree(self._config.max_pose_gap_s, clock)
        for name in self._tf_topics:
            for packet in self._files.topics[name].samples:
                _add_transforms(tree, packet)
        return tree

    def _choose_poses(self, path: Path) -> None:
        """A topic that is named for it, else TF, else the only topic with poses, else none."""
        selector, source = self._selector, self._config.pose_source
        kinds = {"auto": POSE_KINDS, "topic": (POSE, POSE_WITH_COVARIANCE, TRANSFORM), "odometry": (ODOMETRY,)}
        choices = selector.trajectories(*kinds.get(source, ()))
        topics = selector.given("pose_topic", selector.of_kind(*POSE_KINDS)) if source in kinds else []
        topics = topics or selector.nearest_poses([n for n in choices if n.endswith("camera_pose")], self.cameras)
        problem = f"it has no {source} poses; set pose_source to auto, or to none to estimate them"
        if source == "none" or (not topics and source in ("auto", "tf") and not (problem := self._choose_tf())):
            return
        if topics := topics or selector.nearest_poses(choices, self.cameras):
            self._use_topics(topics)
        elif source == "auto" and all(map(is_static, self._tf_topics)):
            logger.warning("%s has no poses, so they are estimated from the images", path)
            self._config = self._config.model_copy(update={"pose_source": "none"})
        else:
            raise InputError(f"cannot place the camera of {path}: {problem}")

    def _use_topics(self, topics: list[str]) -> None:
        of_robot = self._config.pose_frame or self._files.topics[topics[0]].kind in (ODOMETRY, TRANSFORM)
        if len(topics) != len(self.cameras) and not (len(topics) == 1 and of_robot):
            raise InputError(
                f"{topics[0]} places one camera; give a pose_topic for each image_topic, or set pose_frame"
            )
        self._pose_topics, self._config = topics, self._config.model_copy(update={"pose_source": "topic"})

    def _choose_tf(self) -> str:
        """Take poses from TF, or say why not. Unless a map frame is asked for, the root of the camera's tree serves."""
        config, tree = self._config, self._static_tree(Clock())
        world, asked = config.map_frame, "map_frame" in config.model_fields_set
        frame = config.base_frame if config.camera_mount else self.cameras[0].frame

        def root_serves() -> bool:
            return not asked and any(map(tree.is_moving, tree.ancestors(frame)))

        start_ns, moving = None, [name for name in self._tf_topics if not is_static(name)]
        with contextlib.closing(self._files.packets(moving)) as packets:
            for packet in packets:
                _add_transforms(tree, packet)
                start_ns = packet.received_ns if start_ns is None else start_ns
                if not tree.missing(world, frame) or (packet.received_ns - start_ns > _SLAM_START_NS and root_serves()):
                    break
        if tree.missing(world, frame) and root_serves() and world not in tree.parents.values():
            world = tree.ancestors(frame)[-1]
            logger.warning("TF has no frame %r, so the map is made in %r", config.map_frame, world)
        if not (problem := tree.missing(world, frame)):
            self._config = config.model_copy(update={"pose_source": "tf", "map_frame": world})
        return problem
