"""Reading a bag file from front to back without its index, for when the recorder was killed or the file is damaged."""

from __future__ import annotations

import bz2
import contextlib
import io
import sqlite3
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import lz4.frame  # type: ignore[import-untyped]

from group3d.camera.packets import Packet
from group3d.zstd import zstd

MAX_RECORD_BYTES = 256_000_000
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MCAP, _ROS1, _SQLITE = b"\x89MCAP0\r\n", b"#ROSBAG V2.0\n", b"SQLite format 3\0"
_UNPACKERS: dict[bytes, Callable[[], Any]] = {
    b"zstd": zstd.ZstdDecompressor,
    b"lz4": lz4.frame.LZ4FrameDecompressor,
    b"bz2": bz2.BZ2Decompressor,
}
DAMAGE = (struct.error, ValueError, LookupError, EOFError, OSError, RuntimeError, zstd.ZstdError)
Channels = dict[int, tuple[str, str, bool]]
"""For each id: the topic, its type, and whether it is serialised as in ROS 1."""


def unpack(data: bytes, compression: bytes) -> bytes:
    """As much as is there, and never more than MAX_RECORD_BYTES."""
    if compression in (b"", b"none"):
        return data
    unpacker = _UNPACKERS[compression]()
    pieces = [unpacker.decompress(data, 1 << 22)]
    while pieces[-1] and not unpacker.eof:
        if len(pieces) << 22 > MAX_RECORD_BYTES:
            raise ValueError("a chunk is too large")
        pieces.append(unpacker.decompress(b"", 1 << 22))
    return b"".join(pieces)


def unpack_file(packed: Path, plain: Path) -> None:
    """As far as it can be read."""
    with zstd.open(packed) as source, plain.open("wb") as target, contextlib.suppress(EOFError, zstd.ZstdError):
        while block := source.read1(1 << 20):
            target.write(block)


def _at_most(stream: IO[bytes], size: int) -> bytes:
    """`read` would allocate the whole size first, whatever is left of the file."""
    start, end = stream.tell(), stream.seek(0, io.SEEK_END)
    stream.seek(start)
    return stream.read(min(size, end - start, MAX_RECORD_BYTES))


def _sized(stream: IO[bytes], form: str, whole: bool = True) -> bytes:
    """Bytes that follow their own count."""
    (size,) = struct.unpack(form, stream.read(struct.calcsize(form)))
    if len(data := _at_most(stream, size)) < size and whole:
        raise EOFError
    return data


def _mcap_chunk(chunk: bytes) -> IO[bytes]:
    stream = io.BytesIO(chunk)
    _, _, size, checksum = struct.unpack("<QQQI", stream.read(28))
    compression = _sized(stream, "<I")
    records = unpack(_sized(stream, "<Q", whole=False), compression)
    if checksum and len(records) == size and zlib.crc32(records) != checksum:
        raise ValueError("a chunk is damaged")
    return io.BytesIO(records)


def _mcap(stream: IO[bytes], channels: Channels, schemas: dict[bytes, str], nested: bool = False) -> Iterator[Packet]:
    while (code := stream.read(1)) not in (b"", b"\x00", b"\x02", b"\x0f"):  # to the end of the data
        if code == b"\x06" and not nested:
            (size,) = struct.unpack("<Q", stream.read(8))
            with contextlib.suppress(*DAMAGE):
                yield from _mcap(_mcap_chunk(_at_most(stream, size)), channels, schemas, True)
            continue
        record = io.BytesIO(_sized(stream, "<Q"))
        if code == b"\x03":
            key = record.read(2)
            schemas[key] = _sized(record, "<I").decode()
        elif code == b"\x04":
            key, schema = struct.unpack("<H2s", record.read(4))
            topic, encoding = _sized(record, "<I").decode(), _sized(record, "<I")
            if encoding in (b"cdr", b"ros1"):
                channels[key] = topic, _kind(schemas.get(schema, "")), encoding == b"ros1"
        elif code == b"\x05":
            key, _, received_ns, _ = struct.unpack("<HIQQ", record.read(22))
            if key in channels:
                yield Packet(*channels[key][:2], record.read(), received_ns, channels[key][2])


def _kind(name: str) -> str:
    return name if "/msg/" in name else name.replace("/", "/msg/")


def _fields(header: bytes) -> dict[bytes, bytes]:
    stream, fields = io.BytesIO(header), {}
    while stream.tell() < len(header):
        name, value = _sized(stream, "<I").split(b"=", 1)
        fields[name] = value
    return fields


def _ros1(stream: IO[bytes], channels: Channels, nested: bool = False) -> Iterator[Packet]:
    while True:
        fields = _fields(_sized(stream, "<I"))
        code, key = fields[b"op"], int.from_bytes(fields.get(b"conn", b""), "little")
        data = _sized(stream, "<I", whole=code != b"\x05")
        if code == b"\x05" and not nested:
            if not data and fields[b"compression"] != b"none":  # an unfinished chunk has the size 0
                data = _at_most(stream, MAX_RECORD_BYTES)
            with contextlib.suppress(*DAMAGE):
                yield from _ros1(io.BytesIO(unpack(data, fields[b"compression"])), channels, True)
        elif code == b"\x07":
            channels[key] = fields[b"topic"].decode(), _kind(_fields(data)[b"type"].decode()), True
        elif code == b"\x02" and key in channels:
            seconds, nanoseconds = struct.unpack("<II", fields[b"time"])
            yield Packet(*channels[key][:2], data, seconds * 10**9 + nanoseconds, True)


def _sqlite(path: Path) -> Iterator[Packet]:
    # A write-ahead log holds the newest messages, and is read only if the file is not taken as immutable.
    logged = path.with_name(path.name + "-wal").exists()
    for mode in ("mode=ro", "immutable=1")[not logged :]:
        with contextlib.suppress(sqlite3.Error):
            with contextlib.closing(sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)) as database:
                database.execute("PRAGMA writable_schema = ON")  # or a file shorter than its header says is refused
                topics = {
                    key: (name, kind) for key, name, kind in database.execute("SELECT id, name, type FROM topics")
                }
                yield from _rows(database, topics)
            return


def _rows(database: sqlite3.Connection, topics: dict[int, tuple[str, str]]) -> Iterator[Packet]:
    """One query a row, as a cursor would lose the row before a damaged one. A few damaged rows are stepped over."""
    last, failures = -1, 0
    while failures < 100:
        try:
            query = "SELECT id, topic_id, timestamp, data FROM messages WHERE id > ? ORDER BY id LIMIT 1"
            if (row := database.execute(query, (last,)).fetchone()) is None:
                return
        except sqlite3.Error:
            last, failures = last + 1, failures + 1
            continue
        last, failures = max(row[0], last + 1), 0
        if row[1] in topics and isinstance(row[2], int) and isinstance(row[3], bytes):
            yield Packet(str(topics[row[1]][0]), str(topics[row[1]][1]), row[3], row[2])


def scan(path: Path) -> Iterator[Packet]:
    """Every message that can be read, in the order of the file. A damaged chunk loses its own messages only."""
    with path.open("rb") as stream, contextlib.suppress(*DAMAGE):
        start = stream.read(len(_SQLITE))
        if start.startswith(_MCAP):
            stream.seek(len(_MCAP))
            yield from _mcap(stream, {}, {})
        elif start.startswith(_ROS1):
            stream.seek(len(_ROS1))
            yield from _ros1(stream, {})
        elif start == _SQLITE:
            yield from _sqlite(path)
