"""Whatever is done to one file, a reader gives views, or an error of ours in one line, in bounded memory."""

import io
import re
import struct
import tracemalloc
import zlib
from contextlib import contextmanager

import numpy as np
import pytest
import rooms
from formats import write_arkit, write_masks, write_scannet, write_sens, write_tum
from PIL import Image

from group3d import Config, read_masks
from group3d.errors import InputError
from group3d.evaluation.scans import ScanNetScan
from group3d.geometry.camera import checked_depth
from group3d.recordings.arkit import ArkitFolder
from group3d.recordings.folder import SceneFolder
from group3d.recordings.scannet import SensFile
from group3d.recordings.tum import TumFolder

READERS = {
    "folder": (SceneFolder, rooms.write_folder),
    "tum": (TumFolder, write_tum),
    "arkit": (ArkitFolder, lambda path, recording: write_arkit(path, recording, raw=True)),
    "sens": (SensFile, lambda path, recording: write_sens(path / "a.sens", recording).parent),
    "masks": (None, lambda path, recording: write_masks(path / "masks.json", recording).parent),
}
ODD_NUMBERS = [b"nan", b"-inf", b"1e999", b"1e300", b"-1", b"0", b"10000", b"9" * 30, b"-1.#INF", b""]
pytestmark = pytest.mark.filterwarnings("error")


def vast_image(kind):
    """A small file whose header claims 100 megapixels."""
    Image.new("RGB", (8, 8)).save(stream := io.BytesIO(), kind)
    content = bytearray(stream.getvalue())
    if kind == "png":
        content[16:24] = struct.pack(">II", 10_000, 10_000)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    else:
        struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, 10_000, 10_000)
    return bytes(content)


def damaged(content, rng):
    at = int(len(content) * rng.random() ** 3)  # mostly near the start, where the headers are
    numbers = [match.span() for match in re.finditer(rb"[0-9][0-9.e+-]*", content)] or [(0, 0)]
    start, end = numbers[rng.integers(len(numbers))]
    lie = struct.pack("<I", rng.choice([0, 1, 10_000, 2**31 - 1, 2**32 - 1]))
    forms = [
        content[: rng.integers(len(content))],
        content[:at] + rng.bytes(4) + content[at + 4 :],
        content[:at] + lie + content[at + 4 :],
        content[:at] + bytes(len(content) - at),
        *[content[:start] + ODD_NUMBERS[rng.integers(len(ODD_NUMBERS))] + content[end:]] * 2,
        vast_image(rng.choice(["png", "jpeg"])),
    ]
    return forms[rng.integers(len(forms))]


@contextmanager
def bounded_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


def complaints(reader, path):
    try:
        if reader is None:
            read_masks(path / "masks.json")
        lazy_views = list(reader(path, Config()).lazy_views()) if reader else []
    except InputError as error:
        assert str(path) in str(error)
        return [str(error)]
    found = []
    for lazy_view in lazy_views:
        try:
            checked_depth(lazy_view.decode())
        except InputError as error:
            found.append(str(error))
    return found


@pytest.mark.parametrize("kind", READERS)
def test_damaged_files_are_skipped_or_refused(tmp_path, kind):
    reader, write = READERS[kind]
    path, rng = write(tmp_path / "4077", rooms.record(poses=rooms.orbit(2), width=48)), np.random.default_rng(0)
    files, noticed = sorted(file for file in path.rglob("*.*") if "annotation" not in file.name), 0
    assert not complaints(reader, path)
    for runner in range(300):
        content = (file := files[runner % len(files)]).read_bytes()
        file.write_bytes(damaged(content, rng))
        with bounded_memory():
            found = complaints(reader, path)
        assert all("\n" not in text and "; " in text for text in found), found
        noticed += bool(found)
        file.write_bytes(content)
    assert noticed > 150


@pytest.mark.parametrize("kind", ["folder", "tum", "arkit"])
def test_a_vast_header_is_named_and_never_decoded(tmp_path, recording, kind):
    reader, write = READERS[kind]
    for file in sorted((path := write(tmp_path / "4077", recording[:1])).rglob("*.png")):
        content = file.read_bytes()
        file.write_bytes(vast_image("png"))
        (text,) = complaints(reader, path)
        assert str(file) in text and "over 50 megapixels" in text
        file.write_bytes(content)


def test_sens_depth_that_unpacks_to_more_than_its_size(tmp_path, recording):
    path = write_sens(tmp_path / "a.sens", recording[:1])
    content, bomb = bytearray(path.read_bytes()), zlib.compress(bytes(100_000_000))
    lengths_at = 12 + 15 + 256 + 36 + 64 + 16
    (color_bytes,) = struct.unpack_from("<Q", content, lengths_at)
    struct.pack_into("<Q", content, lengths_at + 8, len(bomb))
    path.write_bytes(content[: lengths_at + 16 + color_bytes] + bomb)
    with bounded_memory():
        assert "frame 0" in complaints(SensFile, path)[0]


def test_damaged_files_of_a_scannet_scan_fail_in_one_line(tmp_path, recording):
    scan, rng = (
        write_scannet(tmp_path / "scene0000_00", recording[:1], rooms.FURNITURE, np.eye(4)),
        np.random.default_rng(0),
    )
    files, noticed = sorted(file for file in scan.iterdir() if file.suffix != ".sens"), 0
    for runner in range(200):
        content = (file := files[runner % len(files)]).read_bytes()
        file.write_bytes(damaged(content, rng))
        try:
            with bounded_memory():
                ScanNetScan(scan).truth()
        except InputError as error:
            assert "\n" not in str(error) and str(scan) in str(error)
            noticed += 1
        file.write_bytes(content)
    assert noticed > 100
