"""The files of a ROS 1 or ROS 2 recording as one stream of packets. No `metadata.yaml` is needed."""

from __future__ import annotations

import contextlib
import logging
import re
import tempfile
from collections.abc import Collection, Generator, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import apsw
from rosbags import rosbag1, rosbag2

from group3d.camera.packets import COMPRESSED, IMAGE, INFO, TF_KINDS, Packet
from group3d.errors import InputError, first_line
from group3d.recordings.bag.scan import DAMAGE, ZSTD_MAGIC, scan, unpack, unpack_file

_PART = re.compile(r"(?P<stem>[^.].*?)(?P<number>_\d+)?\.(bag(\.active)?|(mcap|db3)(\.zstd?)?)", re.IGNORECASE)
# rosbags checks some of a file by assertions, allocates the sizes that it states, and passes on SQLite's errors.
_INDEX_DAMAGE = (
    rosbag1.ReaderError,
    rosbag2.ReaderError,
    apsw.Error,
    AssertionError,
    OverflowError,
    MemoryError,
    *DAMAGE,
)
_SAMPLES = 3  # of a topic's first messages, in case one is damaged
logger = logging.getLogger(__name__)


def is_part(path: Path) -> bool:
    return bool(_PART.fullmatch(path.name)) and path.is_file()


def is_static(topic: str) -> bool:
    return topic.endswith("tf_static")


def _parts(path: Path) -> list[Path]:
    if path.name == "metadata.yaml":
        path = path.parent
    if not path.is_dir():
        return [path]
    found = {file: match for file in sorted(path.iterdir()) if (match := _PART.fullmatch(file.name))}
    # A recorder that was killed while it compressed a part leaves both.
    found = {
        file: match for file, match in found.items() if file.with_suffix("") not in found or ".zst" not in file.suffix
    }
    numbers = {file: int(match["number"][1:]) for file, match in found.items() if match["number"]}
    stems = {re.sub(r"\d{4}(-\d\d){5}", "", match["stem"]) for match in found.values()}  # ROS 1 dates each part
    if len(found) > 1 and (len(stems) > 1 or len(set(numbers.values())) < len(found)):
        raise InputError(f"{path} holds several recordings; give one of {', '.join(file.name for file in found)}")
    if not found:
        raise InputError(f"{path} holds no .mcap, .db3 or .bag file; give the bag's own folder")
    if numbers and max(numbers.values()) - min(numbers.values()) >= len(numbers):
        logger.warning("%s lacks some of its numbered parts; reading the others", path)
    return sorted(found, key=lambda file: numbers.get(file, 0))


def _plain(packet: Packet) -> Packet:
    """rosbag2 can compress each message by itself."""
    if not packet.ros1 and packet.data[:4] == ZSTD_MAGIC:
        with contextlib.suppress(*DAMAGE):
            return replace(packet, data=unpack(packet.data, b"zstd"))
    return packet


@dataclass
class Topic:
    kind: str
    count: int = 0
    samples: list[Packet] = field(default_factory=list)
    """The first few messages of a camera topic, and all of static TF."""

    def wants_sample(self, name: str) -> bool:
        if self.kind in TF_KINDS:
            return is_static(name) and len(self.samples) < 1_000
        return self.kind in (IMAGE, COMPRESSED, INFO) and len(self.samples) < _SAMPLES


class BagFiles:
    """rosbags reads each file by its index. Where it cannot, the file is scanned as far as its data goes."""

    def __init__(self, path: Path) -> None:
        self._parts = _parts(path)
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._unpacked: dict[Path, Path] = {}
        self._damaged: set[Path] = set()
        self.topics: dict[str, Topic] = {}
        try:
            for part in self._parts:
                self._list_topics(part)
        except OSError as error:
            raise InputError(f"cannot read {path}: {first_line(error)}; check the path and its permissions") from None
        if not self.topics:
            raise InputError(f"{path} holds no message that can be read; it is empty, damaged or no bag")

    def packets(self, topics: Collection[str]) -> Generator[Packet, None, None]:
        """In the order in which they were recorded."""
        for part in self._parts:
            last_ns, seen = -1, set[str]()
            with self._indexed(part) as reader:
                for packet in _read(reader, topics) if reader else ():
                    seen = (seen if packet.received_ns == last_ns else set()) | {packet.topic}
                    last_ns = packet.received_ns
                    yield packet
            if part in self._damaged:
                for packet in scan(self._file(part)):
                    fresh = packet.received_ns > last_ns or (packet.received_ns == last_ns and packet.topic not in seen)
                    if fresh and packet.topic in topics:
                        yield _plain(packet)

    def _list_topics(self, part: Path) -> None:
        with self._indexed(part) as reader:
            connections = [connection for connection in reader.connections if connection.msgcount] if reader else []
            for connection in connections:
                self.topics.setdefault(connection.topic, Topic(connection.msgtype)).count += connection.msgcount
            for name in {connection.topic for connection in connections}:
                packets = _read(reader, [name])
                while self.topics[name].wants_sample(name) and (sample := next(packets, None)):
                    self.topics[name].samples.append(sample)
                if self.topics[name].wants_sample(name) and not self.topics[name].samples:
                    raise _Unreadable  # its index counts messages that it does not lead to
        if part in self._damaged:
            for packet in scan(self._file(part)):
                topic = self.topics.setdefault(packet.topic, Topic(packet.kind))
                topic.count += 1
                if topic.wants_sample(packet.topic):
                    topic.samples.append(_plain(packet))

    @contextlib.contextmanager
    def _indexed(self, part: Path) -> Iterator[Any]:
        """rosbags' reader, or None. If it fails, then or later, the part is marked as damaged."""
        file, reader = self._file(part), None
        with contextlib.ExitStack() as stack:
            # rosbags would pass over what SQLite has only logged.
            if part not in self._damaged and not file.with_name(file.name + "-wal").exists():
                with contextlib.suppress(*_INDEX_DAMAGE):
                    reader = stack.enter_context((rosbag1 if ".bag" in file.suffixes else rosbag2).Reader(file))
            if reader is None:
                self._mark_damaged(part)
            try:
                yield reader
            except _Unreadable:
                self._mark_damaged(part)

    def _mark_damaged(self, part: Path) -> None:
        if part not in self._damaged:
            self._file(part).open("rb").close()
            self._damaged.add(part)
            logger.warning("%s is damaged or was not closed; reading it as far as its data goes", part)

    def _file(self, part: Path) -> Path:
        """A compressed part is unpacked into the temporary folder, which holds one at a time."""
        if ".zst" not in part.suffix.lower():
            return part
        if part not in self._unpacked:
            self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="group3d-")
            for old in self._unpacked.values():
                old.unlink()
            self._unpacked = {part: Path(self._scratch.name, "part" + Path(part.stem).suffix)}
            try:
                unpack_file(part, self._unpacked[part])
            except OSError as error:
                raise InputError(f"cannot unpack {part}: {first_line(error)}; set TMPDIR to a disk with room") from None
        return self._unpacked[part]


class _Unreadable(Exception):
    pass


def _read(reader: Any, topics: Collection[str]) -> Iterator[Packet]:
    connections = [connection for connection in reader.connections if connection.topic in topics]
    try:
        for connection, received_ns, data in reader.messages(connections) if connections else ():
            ros1 = not hasattr(connection.ext, "serialization_format")
            yield _plain(Packet(connection.topic, connection.msgtype, data, int(received_ns), ros1))
    except _INDEX_DAMAGE as error:
        raise _Unreadable from error
