"""What a robot publishes of the painted rooms: messages, the views made of them, and bags. None of it needs ROS."""

import struct
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2

from group3d import Config
from group3d.camera.clock import Clock
from group3d.camera.feed import CameraFeed, Listener
from group3d.camera.loop_closure import LoopClosure
from group3d.camera.packets import TF_KINDS, Packet, stamp_ns, typestore
from group3d.camera.pose_source import BODY_T_OPTICAL
from group3d.camera.transform_tree import TransformTree
from group3d.geometry.transforms import quaternion_of
from group3d.types import LazyView

MS = 1_000_000
START = 1_700_000_000 * 10**9
BASE_T_CAMERA = np.array([[1, 0, 0, 0.2], [0, 1, 0, 0.05], [0, 0, 1, 0.6], [0, 0, 0, 1]]) @ BODY_T_OPTICAL
MAP_T_ODOM = np.array([[0, -1, 0, 1.0], [1, 0, 0, -2], [0, 0, 1, 0], [0, 0, 0, 1]])


def make(kind, **fields):
    package, name = kind.split("/")
    return typestore(False).types[f"{package}_msgs/msg/{name}"](**fields)


def header(stamp, frame):
    time = typestore(False).types["builtin_interfaces/msg/Time"](*divmod(stamp, 10**9))
    return make("std/Header", stamp=time, frame_id=frame)


def image(pixels, encoding, stamp=START, frame="optical", padding=0):
    rows = np.pad(np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)))
    shape = {"height": pixels.shape[0], "width": pixels.shape[1], "step": rows.shape[1]}
    big = int(pixels.dtype.byteorder == ">")
    return make(
        "sensor/Image", header=header(stamp, frame), encoding=encoding, is_bigendian=big, data=rows.ravel(), **shape
    )


def compressed(data, label, stamp=START, frame="optical"):
    return make("sensor/CompressedImage", header=header(stamp, frame), format=label, data=np.frombuffer(data, np.uint8))


def encoded(pixels, suffix=".png"):
    return cv2.imencode(suffix, pixels)[1].tobytes()


def rvl(pixels):
    """Written from the codec's description, a pixel at a time."""
    numbers, last, flat, at = [], 0, pixels.ravel().tolist(), 0
    while at < len(flat):
        start = next((i for i in range(at, len(flat)) if flat[i]), len(flat))
        end = next((i for i in range(start, len(flat)) if not flat[i]), len(flat))
        numbers += [start - at, end - start]
        for value in flat[start:end]:
            numbers.append(2 * (value - last) if value >= last else 2 * (last - value) - 1)
            last = value
        at = end
    digits = ""
    for number in numbers:
        octal = f"{number:o}"[::-1]
        digits += "".join(f"{int(digit) + 8:x}" for digit in octal[:-1]) + octal[-1]
    words = [int(digits[i : i + 8].ljust(8, "0"), 16) for i in range(0, len(digits), 8)]
    return struct.pack(f"<{2 + len(words)}I", *pixels.shape[::-1], *words)


def millimetres(depth_m):
    return np.nan_to_num(depth_m * 1000).round().astype(np.uint16)


def info(intrinsics, shape, stamp=START, frame="optical", roi=(0, 0, 0, 0), **changes):
    fields = {"k": intrinsics, "d": [], "r": np.eye(3), "p": np.c_[intrinsics, np.zeros(3)]}
    arrays = {name: np.ravel(changes.pop(name, value)).astype(float) for name, value in fields.items()}
    window = dict(zip(("x_offset", "y_offset", "width", "height"), roi, strict=True))
    plain = {"height": shape[0], "width": shape[1], "distortion_model": "plumb_bob", "binning_x": 0, "binning_y": 0}
    window = make("sensor/RegionOfInterest", do_rectify=False, **window)
    return make("sensor/CameraInfo", header=header(stamp, frame), roi=window, **arrays, **plain | changes)


def _parts(matrix, kind):
    xyz, xyzw = dict(zip("xyz", matrix[:3, 3], strict=True)), dict(zip("xyzw", quaternion_of(matrix), strict=True))
    return make(f"geometry/{kind}", **xyz), make("geometry/Quaternion", **xyzw)


def pose(matrix, stamp=START, frame="map"):
    position, orientation = _parts(matrix, "Point")
    placed = make("geometry/Pose", position=position, orientation=orientation)
    return make("geometry/PoseStamped", header=header(stamp, frame), pose=placed)


def odometry(matrix, stamp=START, frame="map", child="base_link"):
    zero, covariance = make("geometry/Vector3", x=0, y=0, z=0), np.zeros(36)
    twist = make(
        "geometry/TwistWithCovariance", twist=make("geometry/Twist", linear=zero, angular=zero), covariance=covariance
    )
    placed = make("geometry/PoseWithCovariance", pose=pose(matrix).pose, covariance=covariance)
    return make("nav/Odometry", header=header(stamp, frame), child_frame_id=child, pose=placed, twist=twist)


def tf(parent, child, matrix, stamp=START):
    translation, rotation = _parts(matrix, "Vector3")
    transform = make("geometry/Transform", translation=translation, rotation=rotation)
    link = make("geometry/TransformStamped", header=header(stamp, parent), child_frame_id=child, transform=transform)
    return make("tf2/TFMessage", transforms=[link])


def placing(source, world_T_camera, stamp):
    """The messages by which a pose source tells where the camera is."""
    world_T_base = world_T_camera @ np.linalg.inv(BASE_T_CAMERA)
    if source == "tf":
        odom_T_base = np.linalg.inv(MAP_T_ODOM) @ world_T_base
        return [("tf", tf("map", "odom", MAP_T_ODOM, stamp)), ("tf", tf("odom", "base_link", odom_T_base, stamp))]
    if source == "odometry":
        return [("odom", odometry(world_T_base, stamp))]
    return [("camera_pose", pose(world_T_camera, stamp))] if source == "topic" else []


def camera(view, stamp, frame="optical"):
    return [
        ("camera_info", info(view.intrinsics, view.rgb.shape, stamp, frame)),
        ("image", image(view.rgb, "rgb8", stamp, frame)),
        ("depth", image(millimetres(view.depth_m), "16UC1", stamp, frame)),
    ]


def drive(views, source="topic", period_ms=100, start=START):
    """(topic, message) in the order of their arrival."""
    messages = [("tf_static", tf("base_link", "optical", BASE_T_CAMERA, start))] * (source in ("tf", "odometry"))
    for index, view in enumerate(views):
        stamp = start + index * period_ms * MS
        messages += camera(view, stamp) + placing(source, view.world_T_camera, stamp)
    return messages


def on(messages, topic):
    return [message for name, message in messages if name == topic]


def without(messages, *topics):
    return [(name, message) for name, message in messages if name not in topics]


def _as_ros1(value):
    if isinstance(value, list):
        return [_as_ros1(item) for item in value]
    if not hasattr(value, "__msgtype__"):
        return value
    store = typestore(True)
    names = [name for name, _ in store.fielddefs[value.__msgtype__][1]]
    return store.types[value.__msgtype__](**{name: _as_ros1(getattr(value, name.lower(), 0)) for name in names})


def serialised(message, ros1=False):
    if ros1:
        return bytes(typestore(True).serialize_ros1(_as_ros1(message), message.__msgtype__))
    return bytes(typestore(False).serialize_cdr(message, message.__msgtype__))


def timed(messages):
    """(arrival, topic, message). Each arrives at its stamp or just after the one before, unless it has its own time."""
    now = 0
    for topic, message, *arrival in messages:
        stamp = stamp_ns((message.transforms[0] if message.__msgtype__ in TF_KINDS else message).header)
        now = arrival[0] if arrival else max(now + 1000, stamp)
        yield now, topic, message


def run(messages, only=None, **settings):
    """What one camera's feed makes of the messages."""
    config, heard, clock = Config(**settings), SimpleNamespace(stream=[], skipped=[], warnings=[], notes=[]), Clock()
    skip = lambda _, cause: heard.skipped.append(cause)  # noqa: E731
    listener = Listener(heard.stream.append, skip, heard.warnings.append, heard.notes.append)
    loop_closure, topics = LoopClosure(config, clock, heard.warnings.append), {topic for topic, *_ in messages}
    loop_closure.transforms = tree = TransformTree(config.max_pose_gap_s, clock)
    heard.feed = feed = CameraFeed(config, tree, clock, loop_closure, listener, "camera_pose", only=only)
    feed.depth_published, feed.pose_source.published = "depth" in topics, "camera_pose" in topics
    for now, topic, message in timed(messages):
        packet = Packet(topic, message.__msgtype__, serialised(message), now)
        if topic.startswith("tf"):
            tree.add(message.transforms[0], topic == "tf_static")
        elif topic == "corrected_path":
            heard.stream.append(loop_closure.receive(packet))
        else:
            feed.add("pose" if topic in ("camera_pose", "odom") else topic.removesuffix("_rect"), packet)
        feed.advance(now)
    feed.advance(None)
    heard.lazy_views = [item for item in heard.stream if isinstance(item, LazyView)]
    heard.keyframes = [lazy_view for lazy_view in heard.lazy_views if lazy_view.role == "keyframe"]
    return heard


def drifting_laps(recording):
    """Two laps with TF, the second 0.8 m off, and the camera's true pose at each stamp."""
    views, drift = [view for view, _ in recording], np.eye(4)
    drift[:2, 3] = 0.6, -0.5
    given = views + [replace(view, world_T_camera=drift @ view.world_T_camera) for view in views]
    return drive(given, "tf", 300), [(START + 300 * MS * i, view.world_T_camera) for i, view in enumerate(views * 2)]


def slam_path(camera_poses, in_frame=None):
    """Of the base, or of the frame that has this pose in it."""
    camera_T_frame = np.linalg.inv(BASE_T_CAMERA) @ (np.eye(4) if in_frame is None else in_frame)
    poses = [pose(matrix @ camera_T_frame, stamp) for stamp, matrix in camera_poses]
    return make("nav/Path", header=header(camera_poses[-1][0], "map"), poses=poses)


def write_bag(path, messages, form="mcap", compression=None):
    """`form` is mcap, sqlite3 or ros1. `compression` is rosbag2's mode, or ROS 1's format."""
    if ros1 := form == "ros1":
        writer = rosbag1.Writer(path := path.with_suffix(".bag"))
        writer.chunk_threshold = 200_000
        if compression:
            writer.set_compression(writer.CompressionFormat[compression.upper()])
    else:
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[form.upper()])
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression.upper()], rosbag2.CompressionFormat.ZSTD)
    with writer:
        connections = {}
        for now, topic, message in timed(messages):
            if topic not in connections:
                connections[topic] = writer.add_connection(f"/{topic}", message.__msgtype__, typestore=typestore(ros1))
            writer.write(connections[topic], now, serialised(message, ros1))
    return path
