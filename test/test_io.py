import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rooms import look_at, write_folder

from group3d import read_masks, read_views
from group3d.errors import InputError, ViewError
from group3d.geometry.motion import MotionGate
from group3d.io import messages
from group3d.io.pairing import WAITING_IMAGES, Pairing

MS = 1_000_000


def test_a_folder_reads_back_in_natural_order(tmp_path, recording):
    folder = write_folder(tmp_path, recording)
    (folder / "color" / "._3.png").write_text("left by a Mac")
    pose = folder / "pose" / "2.txt"
    pose.write_text("\ufeff" + "\r\n".join(pose.read_text().splitlines()[:3]), "utf-8")
    views = list(read_views(folder))
    assert [(view.name, view.stamp_ns) for view in views] == [(str(i), i) for i in range(12)]
    for view, (original, _) in zip(views, recording, strict=True):
        np.testing.assert_array_equal(view.rgb, original.rgb)
        np.testing.assert_allclose(view.depth_m, original.depth_m, atol=0.001)
        np.testing.assert_allclose(view.world_T_camera, original.world_T_camera)


def test_depth_with_its_own_intrinsics_is_brought_into_the_colour_frustum(tmp_path, recording):
    view = recording[0][0]
    folder = write_folder(tmp_path, recording[:1])
    cv2.imwrite(str(folder / "depth" / "0.png"), np.roll(view.depth_m * 1000, 7, 1).round().astype(np.uint16))
    np.savetxt(folder / "intrinsic" / "intrinsic_depth.txt", view.intrinsics + [[0, 0, 7], [0, 0, 0], [0, 0, 0]])
    np.testing.assert_allclose(next(read_views(folder)).depth_m[:, :-7], view.depth_m[:, :-7], atol=0.001)


def test_bad_views_are_skipped_by_name(tmp_path, recording, caplog):
    folder = write_folder(tmp_path, recording[:6])
    (folder / "pose" / "0.txt").write_text("-inf " * 16)
    (folder / "pose" / "1.txt").unlink()
    (folder / "color" / "2.png").write_bytes((folder / "color" / "2.png").read_bytes()[:200])
    cv2.imwrite(str(folder / "depth" / "3.png"), np.ones((120, 160), np.uint8))
    (folder / "pose" / "4.txt").write_text("1,0 0,0")
    assert [view.name for view in read_views(folder)] == ["5"]
    for record, cause in zip(caplog.records, ["infinity", "no file named 1", "2.png", "16-bit", "4.txt"], strict=True):
        assert cause in record.getMessage()


def coco_file(tmp_path, segmentation, **annotation):
    images = [{"id": 1, "file_name": "C:\\scan\\007.jpg", "height": 4, "width": 6}, {"id": 2, "file_name": "a/8.png"}]
    annotations = [{"image_id": 1, "category_id": 5, "segmentation": segmentation, **annotation}]
    document = {"images": images, "categories": [{"id": 5, "name": "Trash_cans"}], "annotations": annotations}
    (tmp_path / "masks.json").write_text(json.dumps(document), "utf-16")
    return tmp_path / "masks.json"


@pytest.mark.parametrize("segmentation", [{"size": [4, 6], "counts": [4, 8, 12]}, [[1, 0, 3, 0, 3, 4, 1, 4]]])
def test_coco_masks_in_each_form(tmp_path, segmentation):
    masks = read_masks(coco_file(tmp_path, segmentation, score=0.01))
    assert masks.keys() == {"007", "8"} and masks["8"] == []
    assert (masks["007"][0].label, masks["007"][0].score) == ("trash can", 0.01)
    assert masks["007"][0].pixels.tolist() == [[False, True, True, False, False, False]] * 4


@pytest.mark.parametrize(
    ("segmentation", "annotation", "cause"),
    [
        ({"size": [10**5, 10**5], "counts": "0"}, {}, "its size"),
        ({"size": [4, 6], "counts": [4, 800]}, {}, "annotation 0"),
        ([[1, 0, 3, 0, 3, 4]], {"score": 87}, "score in"),
        ([[1, 0, 3, 0, 3, 4]], {"category_id": 6}, "not listed"),
        (None, {}, "segmentation"),
    ],
)
def test_bad_coco_is_refused_by_cause(tmp_path, segmentation, annotation, cause):
    with pytest.raises(InputError, match=cause):
        read_masks(coco_file(tmp_path, segmentation, **annotation))


def image(pixels, encoding, padding=0, frame="camera"):
    rows = np.pad(np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)))
    header = SimpleNamespace(frame_id=frame, stamp=SimpleNamespace(sec=1, nanosec=5))
    shape = {"height": pixels.shape[0], "width": pixels.shape[1], "step": rows.shape[1]}
    return SimpleNamespace(
        header=header, encoding=encoding, is_bigendian=pixels.dtype.byteorder == ">", data=rows.tobytes(), **shape
    )


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 5), st.sampled_from("<>"))
def test_every_encoding_decodes_to_the_same_pixels(height, width, padding, order):
    rng = np.random.default_rng(0)
    rgba, depth_mm = rng.integers(0, 256, (height, width, 4), np.uint8), rng.integers(0, 4, (height, width)) * 700
    for encoding, channels in {
        "rgb8": [0, 1, 2],
        "bgr8": [2, 1, 0],
        "rgba8": [0, 1, 2, 3],
        "bgra8": [2, 1, 0, 3],
    }.items():
        np.testing.assert_array_equal(
            messages.decode_color(image(rgba[..., channels], encoding, padding)), rgba[..., :3]
        )
    expected = np.where(depth_mm, depth_mm / 1000, np.nan)
    metres = np.nan_to_num(expected, nan=np.inf).astype(f"{order}f4")
    for message in (image(depth_mm.astype(f"{order}u2"), "16UC1", padding), image(metres, "32FC1", padding)):
        np.testing.assert_allclose(messages.decode_depth(message), expected, atol=1e-6)


def test_a_distorted_image_is_straightened_unless_it_is_rectified():
    intrinsics, distortion = np.array([[100.0, 0, 80], [0, 100, 60], [0, 0, 1]]), [-0.3, 0.05, 0, 0, 0]
    u, v = cv2.projectPoints(np.array([[0.6, 0.4, 1]]), np.zeros(3), np.zeros(3), intrinsics, np.array(distortion))[0][
        0, 0
    ]
    rgb = cv2.circle(np.zeros((120, 160, 3), np.uint8), (round(u), round(v)), 2, (255, 255, 255), -1)
    info = SimpleNamespace(
        k=intrinsics.ravel(), p=[0] * 12, d=distortion, distortion_model="plumb_bob", width=160, height=120
    )
    pair = image(rgb, "rgb8"), image(rgb[..., 0].astype(np.uint16), "16UC1")
    view = messages.decode_view(*pair, info, np.eye(4), rectified=False)
    for found in (view.rgb[..., 0] > 127, np.isfinite(view.depth_m)):
        np.testing.assert_allclose(np.argwhere(found).mean(0), (100, 140), atol=1)
    np.testing.assert_array_equal(messages.decode_view(*pair, info, np.eye(4), rectified=True).rgb, rgb)


def test_unusable_images_are_named():
    pixels = np.zeros((4, 4, 3), np.uint8)
    with pytest.raises(ViewError, match="'nv12'"):
        messages.decode_color(image(pixels, "nv12"))
    with pytest.raises(ViewError, match="48 bytes"):
        messages.decode_color(image(pixels, "rgba8"))
    with pytest.raises(ViewError, match="aligned to colour"):
        messages.decode_view(image(pixels, "rgb8"), image(pixels, "16UC1", frame="depth"), None, np.eye(4), False)


def at(x_m):
    return look_at((x_m, 0, 1), (x_m, 1, 1))


@pytest.mark.parametrize("start_ms", [(0,), (5000, 0)], ids=["once", "looping"])
def test_late_slow_poses_are_waited_for_and_interpolated(start_ms):
    skipped, captures = [], []
    pairing = Pairing(0.04, skipped.append)
    for start in start_ms:
        for now in range(start, start + 1000):
            if now % 33 == 0 and now < start + 700:
                pairing.add_image(now * MS, now)
            if now % 33 == 20 and now >= start + 20:
                pairing.add_depth((now - 18) * MS, now - 20)
            if now % 100 == 0:
                pairing.add_pose((now - 100) * MS, at((now - 100) / 1000))
            captures += pairing.take()
    assert len(captures) >= 21 * len(start_ms) and not skipped
    for capture in captures:
        assert capture.depth == capture.image and capture.world_T_camera[0, 3] == pytest.approx(capture.image / 1000)


@pytest.mark.parametrize(
    ("depth_ms", "pose_ms", "cause"), [(None, 0, "no depth"), (500, 0, "500 ms"), (0, 10**6, "no pose")]
)
def test_images_that_cannot_be_paired_are_reported(depth_ms, pose_ms, cause):
    skipped = []
    pairing = Pairing(0.04, skipped.append)
    for now in range(0, 1000 * (WAITING_IMAGES + 2), 1000):
        pairing.add_image(now * MS, "image")
        pairing.add_pose((now + pose_ms) * MS, at(0))
        if depth_ms is not None:
            pairing.add_depth((now + depth_ms) * MS, "depth")
        assert not pairing.take()
    assert skipped and all(cause in text for text in skipped)


def test_unstamped_images_are_reported_and_not_given_a_stale_pose():
    skipped, captures = [], []
    pairing = Pairing(0.04, skipped.append)
    for x_m in range(3):
        pairing.add_pose(0, at(x_m))
        pairing.add_depth(0, x_m)
        pairing.add_image(0, x_m)
        captures += pairing.take()
    assert len(captures) == 1 and len(skipped) == 2 and "stamp each image" in skipped[0]


def test_keyframes_come_by_distance_or_by_turn():
    gate = MotionGate(0.2, 10)
    assert [gate.admits(at(x)) for x in (0, 0.1, 0.19, 0.21, 0.3)] == [True, False, False, True, False]
    assert gate.admits(look_at((0.21, 0, 1), (0.5, 1, 1)))
