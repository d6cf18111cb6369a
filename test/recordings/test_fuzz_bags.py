"""Seeded damage to messages and bags. Each is read, skipped or refused by name, in bounded memory."""

import contextlib
import io
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image
from robot import camera, compressed, drive, encoded, image, millimetres, rvl, serialised, write_bag
from rooms import record

from group3d import Config
from group3d.camera.clock import Clock
from group3d.camera.feed import CameraFeed, Listener
from group3d.camera.image_messages import decode_color, decode_depth
from group3d.camera.loop_closure import LoopClosure
from group3d.camera.packets import COMPRESSED, IMAGE, Packet, typestore
from group3d.errors import InputError, ViewError
from group3d.recordings.bag.files import BagFiles
from group3d.recordings.bag.reader import Bag

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
LIES = [0, 1, 10_000, 2**16 - 1, 10**8, 2**31 - 1, 2**31, 2**32 - 1]


def damaged(data, rng):
    """Cut short, with bytes changed, or with a number that lies. Half of the time near the start, among the sizes."""
    data, way = bytearray(data), rng.integers(4)
    for _ in range(rng.integers(1, 4)):
        at = int(rng.integers(min(len(data), 120) if rng.random() < 0.5 else len(data)))
        if way == 0:
            return bytes(data[:at])
        patch = rng.bytes(rng.integers(1, 9)) if way == 1 else struct.pack("<>"[way - 2] + "I", rng.choice(LIES))
        data[at : at + len(patch)] = patch
    return bytes(data)


@contextlib.contextmanager
def within(megabytes):
    typestore(True), typestore(False)
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 10**6
    finally:
        tracemalloc.stop()


def one_line(error):
    assert "; " in str(error) and "\n" not in str(error), error


def decode_damaged(packets, rounds):
    rng, refused = np.random.default_rng(0), 0
    for packet in packets:
        decode = decode_depth if "depth" in packet.topic.lower() else decode_color
        for _ in range(rounds):
            try:
                pixels = decode(Packet(packet.topic, packet.kind, damaged(packet.data, rng), 0, packet.ros1).open())
                assert pixels.dtype in (np.uint8, np.float32)
            except ViewError as error:
                one_line(error)
                refused += 1
    assert refused > len(packets) * rounds / 4


def test_damaged_images(recording):
    view = recording[0][0]
    depth, start = millimetres(view.depth_m), struct.pack("<iff", 0, 10100, -1009)
    colors = [image(view.rgb, "rgb8"), image(view.rgb[..., :2], "yuyv"), image(view.rgb[..., 0], "bayer_rggb8")]
    colors += [compressed(encoded(view.rgb, f".{kind}"), kind) for kind in ("jpg", "png", "tiff")]
    depths = [image(depth, "16UC1"), image(view.depth_m, "32FC1")]
    depths += [compressed(start + encoded(depth), "32FC1; compressedDepth")]
    depths += [compressed(start + rvl(depth), "16UC1; compressedDepth rvl")]
    both = [("image", message) for message in colors] + [("depth", message) for message in depths]
    with within(100):
        decode_damaged([Packet(topic, m.__msgtype__, serialised(m)) for topic, m in both], 150)


def test_damaged_images_of_real_cameras(test_data):
    packets = []
    for files in map(BagFiles, sorted((test_data / "bags").glob("*.bag"))):
        packets += [topic.samples[0] for topic in files.topics.values() if topic.kind in (IMAGE, COMPRESSED)]
    with within(100):
        decode_damaged(packets, 25)


def test_a_hundred_megapixel_header_is_refused_before_anything_is_decoded():
    png, jpeg = bytearray(encoded(np.zeros((8, 8), np.uint16))), bytearray(encoded(np.zeros((8, 8), np.uint8), ".jpg"))
    png[16:24] = struct.pack(">II", 10_000, 10_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 10_000, 10_000)
    raw = image(np.zeros((8, 8), np.uint16), "mono16")
    vars(raw).update(height=10_000, width=10_000, step=20_000)
    cases = [(decode_color, compressed(bytes(data), "")) for data in (png, jpeg)] + [
        (decode_color, raw),
        (decode_depth, raw),
    ]
    cases += [(decode_depth, compressed(bytes(12) + png, "16UC1; compressedDepth png"))]
    cases += [
        (decode_depth, compressed(bytes(12) + struct.pack("<III", 10_000, 10_000, 0), "16UC1; compressedDepth rvl"))
    ]
    Image.open(io.BytesIO(encoded(np.zeros((8, 8), np.uint8)))).close()  # loads its plug-ins
    with within(5):
        for decode, message in cases:
            with pytest.raises(ViewError, match=r"megapixels|10000 x 10000"):
                decode(message)


def test_a_feed_outlives_damage_to_any_message(recording):
    rng, lazy_views, messages = np.random.default_rng(0), [], drive([view for view, _ in recording] * 60)
    listener = Listener(lazy_views.append, lambda _, cause: one_line(cause), one_line, str)
    feed = CameraFeed(Config(), None, clock := Clock(), LoopClosure(Config(), clock, one_line), listener, "camera_pose")
    feed.depth_published = feed.pose_source.published = True
    calibration = camera(recording[0][0], 0)[0][1]
    calibration.d = np.array([0.01, 0, 0, 0, 0])
    messages = [
        each for pair in messages for each in [("depth_camera_info", calibration)] * (pair[0] == "image") + [pair]
    ]
    for index, (topic, message) in enumerate(messages):
        data, now = serialised(message), index * 20_000_000
        data = damaged(data, rng) if rng.random() < 0.2 and index < len(messages) - 60 else data
        feed.add(topic.replace("camera_pose", "pose"), Packet(topic, message.__msgtype__, data, now))
        feed.advance(now)
    feed.advance(None)
    for lazy_view in lazy_views:
        with contextlib.suppress(ViewError):
            lazy_view.decode()
    np.testing.assert_allclose(
        [s.decode().world_T_camera for s in lazy_views[-6:]], [v.world_T_camera for v, _ in recording[6:]], atol=1e-9
    )


def read_damaged(source, folder, rounds, **settings):
    rng, data, target, read = (
        np.random.default_rng(0),
        source.read_bytes(),
        folder / f"damaged{''.join(source.suffixes)}",
        0,
    )
    for _ in range(rounds):
        target.write_bytes(damaged(data, rng))
        try:
            for lazy_view in Bag(target, Config(**settings)).lazy_views():
                with contextlib.suppress(ViewError):
                    read += lazy_view.decode().rgb.size > 0
        except InputError as error:
            one_line(error)
            assert target.name in str(error)
    return read


@pytest.mark.parametrize(
    ("form", "compression"),
    [
        ("mcap", None),
        ("mcap", "storage"),
        ("mcap", "file"),
        ("sqlite3", None),
        ("sqlite3", "message"),
        ("ros1", None),
        ("ros1", "lz4"),
    ],
)
def test_damaged_bags(tmp_path, form, compression):
    width = 320 if compression == "file" else 16  # so that the file has several blocks, each all or nothing
    path = write_bag(tmp_path / "run", drive([view for view, _ in record(width=width)[:4]], "tf"), form, compression)
    source = path if path.is_file() else next(file for file in path.iterdir() if file.suffix != ".yaml")
    with within(50):
        assert read_damaged(source, tmp_path, 40) > 10


def test_damaged_bags_of_real_robots(tmp_path, test_data):
    with within(50):
        paths = sorted((test_data / "bags").glob("*.bag"))
        assert sum(read_damaged(path, tmp_path, 10, max_skew_s=0.2) for path in paths)
