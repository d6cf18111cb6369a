"""Decoding of camera messages."""

import pickle
import struct
import subprocess

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from robot import compressed, encoded, image, rvl

from group3d.camera.calibration import Calibration
from group3d.camera.image_messages import decode_color, decode_depth, sharpness
from group3d.camera.packets import COMPRESSED, IMAGE, INFO
from group3d.errors import ViewError
from group3d.recordings.bag.files import BagFiles

RGB = np.full((8, 12, 3), (200, 120, 40), np.uint8)
CV_BRIDGE = """
import pickle, sys, cv_bridge, numpy
from types import SimpleNamespace
bridge, answers = cv_bridge.CvBridge(), []
for fields, wanted in pickle.load(sys.stdin.buffer):
    convert = bridge.compressed_imgmsg_to_cv2 if "format" in fields else bridge.imgmsg_to_cv2
    try:
        pixels = convert(SimpleNamespace(**fields), wanted)
        answers.append((pixels.tobytes(), pixels.dtype.str, pixels.shape))
    except cv_bridge.CvBridgeError:
        answers.append(None)
pickle.dump(answers, sys.stdout.buffer)
"""


@pytest.fixture(scope="module")
def real(test_data):
    """Every camera message of the recordings from real robots, by topic."""
    messages = {}
    for path in sorted((test_data / "bags").glob("*.bag")):
        files = BagFiles(path)
        for packet in files.packets([name for name, t in files.topics.items() if t.kind in (IMAGE, COMPRESSED, INFO)]):
            messages.setdefault(packet.topic, []).append(packet.open())
    return messages


def is_depth(topic):
    return "depth" in topic.lower()


def test_every_real_camera_message_decodes(real):
    assert sum(map(len, real.values())) == 30
    for topic, messages in real.items():
        for message in messages:
            if topic.endswith("camera_info"):
                assert Calibration.of(message, False).intrinsics((message.height, message.width))[0, 0] == message.K[0]
            elif is_depth(topic):
                assert 0.2 < np.nanmedian(decode_depth(message)) < 5
            else:
                assert decode_color(message).std() > 5


def test_real_compressed_images_equal_their_raw_ones(real):
    for topic in (topic for topic in real if topic.startswith("/spot") and "compressed" in topic):
        packed, raw = real[topic][0], real[topic.rpartition("/")[0]][0]
        if is_depth(topic):
            np.testing.assert_array_equal(decode_depth(packed), decode_depth(raw))
        else:
            errors = decode_color(packed) - decode_color(raw).astype(float)  # JPEG drops noise, and keeps colours
            assert np.abs(cv2.blur(errors, (8, 8))).mean() < 1.5


def cv_bridge(requests):
    """The real one, under the system's Python, whose NumPy it was built for."""
    if subprocess.run(["/usr/bin/python3", "-I", "-c", "import cv_bridge"], capture_output=True).returncode:
        pytest.skip("the system's Python has no cv_bridge; apt install python3-cv-bridge")
    plain = [
        ({**{k: v for k, v in vars(m).items() if k != "header"}, "data": m.data.tobytes()}, wanted)
        for m, wanted in requests
    ]
    done = subprocess.run(["/usr/bin/python3", "-I", "-c", CV_BRIDGE], input=pickle.dumps(plain), capture_output=True)
    assert not done.returncode, done.stderr.decode()
    return [a and np.frombuffer(a[0], a[1]).reshape(a[2]) for a in pickle.loads(done.stdout)]


def test_decoding_agrees_with_cv_bridge():
    rng, colors = np.random.default_rng(0), []
    mosaics = {f"bayer_{name}": 1 for name in ("rggb", "bggr", "gbrg", "grbg")}
    for name, channels in {"rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4, "mono": 1, **mosaics}.items():
        for bits, kind in ((8, "u1"), (16, "<u2"), (16, ">u2")):
            colors.append(image(rng.integers(0, 2**bits, (6, 8, channels)).astype(kind), f"{name}{bits}"))
    colors.append(image(rng.integers(0, 256, (6, 8, 2), np.uint8), "yuv422"))
    smooth = cv2.resize(rng.integers(0, 256, (3, 4, 3), np.uint8), (64, 48))
    colors += [
        compressed(encoded(smooth, f".{kind}"), f"rgb8; {kind} compressed bgr8") for kind in ("png", "jpeg", "tiff")
    ]
    for message, theirs in zip(colors, cv_bridge([(message, "rgb8") for message in colors]), strict=True):
        label = getattr(message, "encoding", None) or message.format
        np.testing.assert_allclose(decode_color(message), theirs, atol=2 if "jpeg" in label else 0, err_msg=label)

    kinds = {"16UC1": "<u2", "mono16": ">u2", "32FC1": "<f4", "64FC1": ">f8"}
    depths = [image(rng.uniform(1, 9000, (6, 8)).astype(kind), encoding) for encoding, kind in kinds.items()]
    for message, theirs in zip(depths, cv_bridge([(message, "passthrough") for message in depths]), strict=True):
        np.testing.assert_allclose(decode_depth(message), theirs / (1 if "F" in message.encoding else 1000), rtol=1e-6)


def test_real_images_agree_with_cv_bridge(real):
    colors = [each[0] for topic, each in real.items() if not is_depth(topic) and not topic.endswith("camera_info")]
    colors = [message for message in colors if not getattr(message, "format", "").startswith("mono")]
    for message, theirs in zip(colors, cv_bridge([(message, "rgb8") for message in colors]), strict=True):
        assert np.abs(decode_color(message) - theirs.astype(float)).mean() <= (0.5 if hasattr(message, "format") else 0)


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 5), st.sampled_from("<>"))
def test_padding_and_byte_order_change_nothing(height, width, padding, order):
    rng = np.random.default_rng(0)
    rgba, depth_mm = rng.integers(0, 256, (height, width, 4), np.uint8), rng.integers(0, 4, (height, width)) * 700
    for name, channels in {"rgb": [0, 1, 2], "bgr": [2, 1, 0], "rgba": [0, 1, 2, 3], "bgra": [2, 1, 0, 3]}.items():
        wide = (rgba[..., channels].astype(int) * 257).astype(f"{order}u2")
        for message in (
            image(rgba[..., channels], f"{name}8", padding=padding),
            image(wide, f"{name}16", padding=padding),
        ):
            np.testing.assert_array_equal(decode_color(message), rgba[..., :3])
    expected = np.where(depth_mm, depth_mm / 1000, np.nan)
    metres = np.where(depth_mm, expected, rng.choice([np.nan, np.inf, -np.inf, 0, -1], depth_mm.shape))
    for pixels, kind, encoding in ((depth_mm, "u2", "16UC1"), (depth_mm, "u2", "mono16"), (metres, "f4", "32FC1")):
        found = decode_depth(image(pixels.astype(order + kind), encoding, padding=padding))
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("encoding", ["uyvy", "yuv422", "yuyv", "yuv422_yuy2", "nv12", "nv21", "nv24"])
def test_yuv_in_each_layout(encoding):
    y, u, v = 133, 81, 169  # RGB by BT.601, in video range
    if not encoding.startswith("nv"):
        pair = [u, y, v, y] if encoding in ("uyvy", "yuv422") else [y, u, y, v]
        message = image(np.tile(np.uint8(pair), (8, 6)).reshape(8, 12, 2), encoding)
    else:
        chroma = np.tile([v, u] if encoding == "nv21" else [u, v], (16 if encoding == "nv24" else 4, 6))
        message = image(np.vstack([np.full((8, 12), y), chroma]).astype(np.uint8), encoding)
        message.height = 8
    np.testing.assert_allclose(decode_color(message), RGB, atol=2)


@pytest.mark.parametrize(
    ("pixels", "label"),
    [
        (RGB[..., ::-1], ""),
        (RGB[..., ::-1], "png"),
        (RGB[..., ::-1], "bgr8; png compressed bgr8"),
        (RGB, "rgb8; png compressed rgb8"),
        (RGB[..., ::-1].astype(np.uint16) * 257, "rgb16; png compressed bgr16"),
        (np.dstack([RGB[..., ::-1], RGB[..., 0]]), "bgra8; png compressed bgra8"),
        (np.tile(np.uint8([[200, 120], [120, 40]]), (4, 6)), "bayer_rggb8; png compressed "),
    ],
)
def test_compressed_colour_by_its_format_field(pixels, label):
    np.testing.assert_array_equal(decode_color(compressed(encoded(pixels), label)), RGB)


@given(st.integers(1, 12), st.integers(1, 12), st.floats(0, 1), st.sampled_from(["", " png", " rvl"]))
def test_compressed_depth_in_each_codec(height, width, holes, codec):
    rng = np.random.default_rng(height)
    pixels = (rng.integers(1, 2**16, (height, width)) * (rng.random((height, width)) >= holes)).astype(np.uint16)
    a, b = 100 * 101, 1 - 100 * 101 / 10
    data = struct.pack("<iff", 0, a, b) + (rvl(pixels) if "rvl" in codec else encoded(pixels))
    for encoding, depth_m in (("16UC1", pixels / 1000), ("32FC1", a / (pixels.astype(float) - b))):
        found = decode_depth(compressed(data, f"{encoding}; compressedDepth{codec}"))
        np.testing.assert_allclose(found, np.where(pixels, depth_m, np.nan), rtol=1e-5)


@pytest.mark.parametrize(
    ("decode", "message", "cause"),
    [
        (decode_color, image(RGB, "h264"), "'h264'"),
        (decode_color, image(RGB, "rgba8"), "288 bytes"),
        (decode_color, image(RGB[:, :11, :2], "yuyv"), "odd width"),
        (decode_color, compressed(b"\0\0\0\1gB", "h264"), "'h264'.*no picture"),
        (decode_color, compressed(encoded(np.tile(RGB, (9, 9, 1)), ".jpg")[:-40], "jpeg"), "truncated"),
        (decode_depth, image(RGB, "rgb8"), "'rgb8'"),
        (decode_depth, compressed(encoded(RGB[..., 0], ".jpg"), "16UC1; jpeg compressed mono8"), "8 bits"),
        (decode_depth, compressed(b"", "16UC1; compressedDepth rvl"), "0 x 0"),
        (decode_depth, compressed(bytes(12) + rvl(RGB[..., 0])[:-8], "16UC1; compressedDepth rvl"), "cut short"),
    ],
)
def test_unusable_images_are_named(decode, message, cause):
    with pytest.raises(ViewError, match=cause):
        decode(message)


@pytest.mark.parametrize("blur", [(9, 1), (1, 9)])
def test_blur_in_either_direction_lowers_the_sharpness_of_real_images(real, blur):
    rng, rgb = np.random.default_rng(0), decode_color(real["/device_0/sensor_1/Color_0/image/data"][0])
    sharp, blurred = (
        (each + rng.normal(0, 1, rgb.shape)).clip(0, 255).astype(np.uint8) for each in (rgb, cv2.blur(rgb, blur))
    )
    for send in (lambda each: image(each, "rgb8"), lambda each: compressed(encoded(each, ".jpg"), "jpeg")):
        assert sharpness(send(sharp)) > 1.08 * sharpness(send(blurred))
