"""One camera's messages in, views out. The node and the bag reader both run on this."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from group3d.camera.calibration import Calibration, names_rectified
from group3d.camera.capture import ALIGN, Capture, Depth
from group3d.camera.clock import Clock
from group3d.camera.keyframe_selection import Candidate, KeyframeChooser
from group3d.camera.loop_closure import LoopClosure
from group3d.camera.packets import Packet
from group3d.camera.pairing import CameraInfos, Pair, Pairing, Stamped
from group3d.camera.pose_source import PoseSource
from group3d.camera.transform_tree import TransformSource
from group3d.config import Config
from group3d.errors import ViewError
from group3d.geometry.trajectory import JustMissed, NotYet
from group3d.types import Array, LazyView

PATIENCE_NS = 3_000_000_000
_IDLE_NS = 400_000_000
_ODD_LEAD_NS = 150_000_000
_FIRST_CAMERA_ONLY = {"camera_frame": "", "camera_mount": (), "camera_intrinsics": ()}


@dataclass(frozen=True)
class Listener:
    """Where a feed's views and reports go. `skip` takes a view's name and the cause."""

    emit: Callable[[LazyView], None]
    skip: Callable[[str, str], None]
    warn: Callable[[str], object]
    inform: Callable[[str], object]


class CameraFeed:
    """An image waits for its CameraInfo, its depth and the poses on both sides of its stamp, for three seconds.

    `index` counts a robot's cameras. With `only`, exactly the views of those names are keyframes.
    """

    def __init__(
        self,
        config: Config,
        transforms: TransformSource | None,
        clock: Clock,
        loop_closure: LoopClosure,
        listener: Listener,
        pose_topic: str,
        index: int = 0,
        only: Collection[str] | None = None,
    ) -> None:
        self._config = config = config.model_copy(update=_FIRST_CAMERA_ONLY if index else {})
        self._listener, self._only, self._suffix = listener, only, f"_{index + 1}" if index else ""
        self.pose_source = PoseSource(config, transforms, pose_topic, clock)
        self.chooser = KeyframeChooser(config, self._emit, listener.skip)
        self.pairing, self._max_skew_s = Pairing(clock), config.max_skew_s
        self.depth_published = False
        self.camera, self.posed_ns = "", 0
        """The frame, and the stamp, of the last view."""
        self._clock, self._run, self._loop_closure = clock, clock.run, loop_closure
        self._infos, self._depth_infos = CameraInfos(), CameraInfos()
        self._last: Stamped | None = None
        self._sources: dict[str, str] = {}
        self._calibration_of = lru_cache(4)(lambda info, rectified: Calibration.of(info.open(), rectified))

    def configure(self, config: Config) -> None:
        self._max_skew_s = config.max_skew_s
        self.chooser.configure(config)

    def add(self, role: str, packet: Packet) -> None:
        """`role` is image, depth, camera_info, depth_camera_info or pose. Call `advance` afterwards."""
        try:
            if role == "image":
                self._add_image(Stamped.of(packet))
            elif role == "depth":
                self.pairing.add_depth(Stamped.of(packet, self._config.depth_offset_s))
            elif role == "pose":
                self.pose_source.add(packet.open())
            else:
                (self._infos if role == "camera_info" else self._depth_infos).add(packet)
        except ViewError as error:
            if role == "image":
                self._listener.skip(str(packet.received_ns), str(error))
            else:
                self._listener.warn(str(error))

    def advance(self, now_ns: int | None) -> None:
        """Pass on what is complete, or has waited too long by the clock of `received_ns`. None waits for nothing."""
        waiting = self.pairing.waiting
        while waiting:
            pair = waiting[0]
            final = now_ns is None or now_ns - pair.image.packet.received_ns > PATIENCE_NS or self.pairing.full
            try:
                self._offer(pair, final)
            except ViewError as error:
                if isinstance(error, NotYet) and not final:
                    return
                if not isinstance(error, JustMissed) or self.posed_ns or pair.wanted:
                    self._skip(pair.image, str(error))
            waiting.popleft()
        if now_ns is None or (self._last and now_ns - self._last.packet.received_ns > _IDLE_NS):
            self.chooser.flush()

    def _name(self, image: Stamped) -> str:
        return f"{image.stamp_ns}{self._suffix}"

    def _skip(self, image: Stamped, cause: str) -> None:
        if self._only is None or self._name(image) in self._only:
            self._listener.skip(self._name(image), cause)

    def _add_image(self, image: Stamped) -> None:
        last, self._last = self._last, image
        if last and image.stamp_ns == last.stamp_ns:  # unstamped images would all get one pose
            self._skip(image, "it has the stamp of the image before; make the driver stamp each image")
            return
        self._run = self._clock.run_of_image(self._suffix, image.stamp_ns, self._finish_run)
        self.pairing.add_image(image, self._only is not None and self._name(image) in self._only)

    def _finish_run(self) -> None:
        self._listener.inform("the clock jumped back: the buffers restart, and the map stays")
        self.advance(None)

    def _emit(self, lazy_view: LazyView) -> None:
        if lazy_view.role == "keyframe":
            self._loop_closure.add_keyframe(lazy_view)
        self._listener.emit(lazy_view)

    def _mount(self, calibration: Calibration) -> Array | None:
        """Of the last view, in the frame of the SLAM's path."""
        try:
            mount = self.pose_source.mount(self._loop_closure.frame, self.camera, self.posed_ns)
        except ViewError:
            return None
        return mount if calibration.camera_T_image is None else mount @ calibration.camera_T_image

    def _offer(self, pair: Pair, final: bool) -> None:
        config, image = self._config, pair.image
        if not pair.settled and not final and self.depth_published:
            raise NotYet
        camera, calibration = self._camera(image), self._color_calibration(image)
        pose, world = None, config.map_frame
        if config.pose_source != "none":
            pose, world, source = self.pose_source.locate(camera, image.stamp_ns)
            pose = pose if calibration.camera_T_image is None else pose @ calibration.camera_T_image
            self._note("poses", source, camera)
        depth, flaw = self._depth_or_flaw(pair, camera, calibration, final)
        has_depth = config.depth in ("auto", "sensor") and bool(depth or flaw)
        self._note("depth values", depth.packet.topic if depth and has_depth else "" if flaw else "the images", camera)
        self.camera, self.posed_ns = camera, image.stamp_ns
        capture = Capture(self._name(image), image.stamp_ns, image.packet, calibration, depth, pose, flaw)
        known = capture.name, image.stamp_ns, pose, has_depth
        lazy_view = LazyView(*known, capture.decode, "keyframe", world, camera, self._run)
        self._loop_closure.add_pose(lazy_view, self._mount(calibration))
        if self._only is None:
            self.chooser.offer(Candidate(lazy_view, capture.quality))
        elif pair.wanted:
            self.chooser.pass_on(lazy_view)
        else:
            self.chooser.support(Candidate(lazy_view, capture.quality))

    def _note(self, what: str, source: str, camera: str) -> None:
        if source and self._sources.get(what) != source:
            self._sources[what] = source
            self._listener.inform(f"{what} for {camera or 'the camera'} come from {source}")

    def _camera(self, image: Stamped) -> str:
        info = self._infos.at(image.stamp_ns)
        return self._config.camera_frame or image.frame or (info.frame if info else "")

    def _rectified(self, image: Stamped) -> bool:
        return self._config.rectified or names_rectified(image.packet.topic)

    def _color_calibration(self, image: Stamped, rectified: bool = False) -> Calibration:
        if given := self._config.camera_intrinsics:
            return Calibration(given[:4], given[4:])
        if not (info := self._infos.at(image.stamp_ns)):
            raise NotYet("no camera_info has arrived; remap it to the colour camera's, or set camera_intrinsics")
        return self._calibration_of(info.packet, rectified or self._rectified(image))

    def _depth_or_flaw(
        self, pair: Pair, camera: str, calibration: Calibration, final: bool
    ) -> tuple[Depth | None, str]:
        needed = self._config.depth == "sensor" or (self._config.depth == "auto" and self.depth_published)
        try:
            return self._depth(pair, camera, calibration), ""
        except ViewError as error:
            if isinstance(error, NotYet) and needed and not final:
                raise
            return None, str(error) if needed else ""

    def _depth(self, pair: Pair, camera: str, calibration: Calibration) -> Depth:
        if pair.depth is None:
            raise ViewError("no depth arrives; start the depth stream, remap depth, or set depth to stereo")
        if pair.skew_ns > self._max_skew_s * 1e9:
            skew_ns = max(pair.skew_ns, abs(self.pairing.lead_ns))
            raise ViewError(
                f"the stamps of {pair.depth.packet.topic} are {skew_ns / 1e6:.0f} ms from the image's; "
                "synchronise them, set depth_offset_s, or raise max_skew_s"
            )
        if abs(lead_ns := self.pairing.lead_ns) > max(_ODD_LEAD_NS, self._max_skew_s * 1e9):
            self._listener.warn(
                f"the stamps of {pair.depth.packet.topic} are {abs(lead_ns) / 1e6:.0f} ms from those of the images "
                f"that arrive with them; unless that is only a delay, set depth_offset_s to "
                f"{self._config.depth_offset_s - lead_ns / 1e9:.3f} or synchronise them"
            )
        return self._placed(pair, pair.depth, camera, calibration)

    def _placed(self, pair: Pair, depth: Stamped, camera: str, calibration: Calibration) -> Depth:
        """The depth with its calibration, and with its place beside the colour camera."""
        if self._config.depth_registered:
            return Depth(depth.packet, pair.skew_ns, calibration, aligned="yes")
        own = self._own_calibration(depth)
        elsewhere = bool(depth.frame and pair.image.frame and depth.frame not in (pair.image.frame, camera))
        if own is None and elsewhere:
            raise NotYet(f"the depth is in frame {depth.frame!r}, the colour in {pair.image.frame!r}; {ALIGN}")
        if own is None:
            calibration = self._color_calibration(pair.image, names_rectified(depth.packet.topic))
            return Depth(depth.packet, pair.skew_ns, calibration, aligned="if its shape fits")
        color_T_depth = self.pose_source.color_T_depth(camera, depth.frame, depth.stamp_ns) if elsewhere else np.eye(4)
        if calibration.camera_T_image is not None:
            color_T_depth = np.linalg.inv(calibration.camera_T_image) @ color_T_depth
        if own.camera_T_image is not None:
            color_T_depth = color_T_depth @ own.camera_T_image
        moved = np.abs(color_T_depth - np.eye(4)).max() > 1e-4
        return Depth(depth.packet, pair.skew_ns, own, color_T_depth if moved else None)

    def _own_calibration(self, depth: Stamped) -> Calibration | None:
        """None unless depth_camera_info describes this depth image, and not another of the same camera."""
        info = self._depth_infos.at(depth.stamp_ns)
        if info is None or (info.frame and depth.frame and info.frame != depth.frame):
            return None
        return self._calibration_of(info.packet, self._rectified(depth))
