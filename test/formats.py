"""Recordings of `rooms.py`, written as the public data sets' documentation describes their files."""

import io
import json
import struct
import zlib
from dataclasses import replace
from itertools import product

import numpy as np
from PIL import Image
from pycocotools import mask as coco
from scipy.spatial.transform import Rotation


def depth_units(view, units_per_m=1000):
    return (view.depth_m * units_per_m).round().astype("<u2")


def write_masks(path, recording, names=None, quarter_turns=0):
    labels = sorted({mask.label for _, masks in recording for mask in masks})
    images = [{"id": i, "file_name": f"{name}.png"} for i, name in enumerate(names or [v.name for v, _ in recording])]
    annotations = []
    for index, (_, masks) in enumerate(recording):
        for mask in masks:
            runs = coco.encode(np.asfortranarray(np.rot90(mask.pixels, quarter_turns), np.uint8))
            found = {"segmentation": runs | {"counts": runs["counts"].decode()}, "score": mask.score}
            annotations.append({"image_id": index, "category_id": labels.index(mask.label), **found})
    categories = [{"id": i, "name": label} for i, label in enumerate(labels)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"images": images, "categories": categories, "annotations": annotations}))
    return path


def write_tum(folder, recording, period_s=1 / 30):
    """Depth is 12 ms late, and each pose is given just before and just after its image."""
    lists = {"rgb": ["# color images"], "depth": ["# depth maps"], "groundtruth": ["# timestamp tx ty tz qx qy qz qw"]}
    for index, (view, _) in enumerate(recording):
        time_s = 1305031102.175304 + index * period_s
        for kind, late_s, pixels in (("rgb", 0, view.rgb), ("depth", 0.012, depth_units(view, 5000))):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / kind / f"{time_s + late_s:.6f}.png")
            lists[kind].append(f"{time_s + late_s:.6f} {kind}/{time_s + late_s:.6f}.png")
        for late_s in (-0.002, 0.008):
            position = view.world_T_camera[:3, 3] + late_s * 10
            row = [*position, *Rotation.from_matrix(view.world_T_camera[:3, :3]).as_quat()]
            lists["groundtruth"].append(f"{time_s + late_s:.6f} " + " ".join(f"{value:.4f}" for value in row))
    for kind, lines in lists.items():
        (folder / f"{kind}.txt").write_text("\n".join(lines) + "\n")
    (folder / "calibration.txt").write_text(" ".join(map(str, view.intrinsics[[0, 1, 0, 1], [0, 1, 2, 2]])))
    return folder


def arkit_name(video, index):
    return f"{video}_{99.8 + index / 10:.3f}"


def write_arkit(scan, recording, raw=False, sky="Up", things=()):
    """With the sky to the left, the stored image is the upright one turned anticlockwise."""
    folder, quarter_turns = scan if raw else scan / f"{scan.name}_frames", ["Up", "Left", "Down", "Right"].index(sky)
    lines = []
    for index, (view, _) in enumerate(recording):
        rgb, depth_mm = np.rot90(view.rgb, quarter_turns), np.rot90(depth_units(view), quarter_turns)
        (height, width), focal, name = depth_mm.shape, view.intrinsics[0, 0], arkit_name(scan.name, index)
        images = {"lowres_wide": rgb, "lowres_depth": depth_mm}
        for asset, pixels in (images | {"confidence": np.full_like(rgb[..., 0], 2)} if raw else images).items():
            (folder / asset).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.copy()).save(folder / asset / f"{name}.png")
        camera = folder / "lowres_wide_intrinsics" / f"{scan.name}_{99.8 + index / 10 + 0.001 * (index % 2):.3f}.pincam"
        camera.parent.mkdir(exist_ok=True)
        camera.write_text(f"{width} {height} {focal} {focal} {(width - 1) / 2} {(height - 1) / 2}")
        camera_R_world = Rotation.from_euler("z", -90 * quarter_turns, True) * Rotation.from_matrix(
            view.world_T_camera[:3, :3].T
        )
        row = [*camera_R_world.as_rotvec(), *camera_R_world.apply(-view.world_T_camera[:3, 3])]
        lines.append(f"{99.8 + index / 10:.8f} " + " ".join(map(str, row)))
    (folder / "lowres_wide.traj").write_text("\n".join(lines) + "\n")
    data = []
    for thing in things:
        axes = Rotation.from_euler("z", thing.yaw).as_matrix().T[[1, 2, 0]]  # a row each, in no fixed order
        box = {"centroid": thing.center, "axesLengths": np.take(thing.size, [1, 2, 0]).tolist()}
        data.append({"label": thing.label, "segments": {"obbAligned": box | {"normalizedAxes": axes.ravel().tolist()}}})
    (scan / f"{scan.name}_3dod_annotation.json").write_text(json.dumps({"data": data, "skipped": False}))
    return scan


def write_sens(path, recording, color="jpeg", depth="zlib", period_us=0):
    view = recording[0][0]
    intrinsics = np.eye(4, dtype="<f4")
    intrinsics[:3, :3] = view.intrinsics
    parts = [
        struct.pack("<IQ", 4, 15),
        b"StructureSensor",
        *[intrinsics.tobytes(), np.eye(4, dtype="<f4").tobytes()] * 2,
    ]
    parts.append(struct.pack("<ii", ["raw", "png", "jpeg"].index(color), ["raw", "zlib"].index(depth)))
    parts.append(struct.pack("<4IfQ", *view.rgb.shape[1::-1], *view.depth_m.shape[::-1], 1000, len(recording)))
    for index, (view, _) in enumerate(recording):
        image, depth_mm = io.BytesIO(view.rgb.tobytes() if color == "raw" else b""), depth_units(view).tobytes()
        if color != "raw":
            Image.fromarray(view.rgb).save(image, color)
        payloads = [image.getvalue(), zlib.compress(depth_mm) if depth == "zlib" else depth_mm]
        stamps = [(index + 1) * period_us] * 2
        parts += [
            view.world_T_camera.astype("<f4").tobytes(),
            struct.pack("<4Q", *stamps, *map(len, payloads)),
            *payloads,
        ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(parts) + struct.pack("<Q", 0))  # no IMU frames
    return path


def assert_same_view(view, original, color_error=0):
    assert np.abs(view.rgb - original.rgb.astype(int)).mean() <= color_error
    np.testing.assert_allclose(view.depth_m, original.depth_m, atol=0.001)
    np.testing.assert_allclose(view.intrinsics, original.intrinsics, atol=0.001)
    np.testing.assert_allclose(view.world_T_camera, original.world_T_camera, atol=0.001)


def write_scannet(scan, recording, things, aligned_T_world):
    """`recording` and `things` are in the aligned frame; the files are not. A thing's mesh is its eight corners."""
    world_T_aligned, name = np.linalg.inv(aligned_T_world), scan.name
    moved = [(replace(view, world_T_camera=world_T_aligned @ view.world_T_camera), []) for view, _ in recording]
    write_sens(scan / f"{name}.sens", moved, "png")
    matrix = " ".join(f"{value:.6f}" for value in aligned_T_world.ravel())
    (scan / f"{name}.txt").write_text(
        f"axisAlignment = {matrix} \ncolorHeight = 120\nsceneType = Living room / Lounge\n"
    )
    points = np.concatenate([corners(thing) for thing in things] + [[(9, 9, 9)]])
    points = points @ world_T_aligned[:3, :3].T + world_T_aligned[:3, 3]
    header = ["ply", "format binary_little_endian 1.0", "comment VCGLIB generated", f"element vertex {len(points)}"]
    header += [f"property float {axis}" for axis in "xyz"]
    header += [f"property uchar {channel}" for channel in ("red", "green", "blue", "alpha")]
    header += ["element face 1", "property list uchar int vertex_indices", "end_header", ""]
    body = b"".join(struct.pack("<3f4B", *point, 9, 9, 9, 255) for point in points) + struct.pack("<B3i", 3, 0, 1, 2)
    (scan / f"{name}_vh_clean_2.ply").write_bytes("\n".join(header).encode() + body)
    segments = {"sceneId": name, "segIndices": [7 * (vertex // 4) for vertex in range(len(points))]}
    (scan / f"{name}_vh_clean_2.0.010000.segs.json").write_text(json.dumps(segments))
    groups = [
        {"id": i, "objectId": i, "segments": [14 * i, 14 * i + 7], "label": t.label} for i, t in enumerate(things)
    ]
    (scan / f"{name}.aggregation.json").write_text(json.dumps({"sceneId": name, "segGroups": groups}))
    return scan


def corners(thing):
    offsets = np.array(list(product((-0.5, 0.5), repeat=3))) * thing.size
    return Rotation.from_euler("z", thing.yaw).apply(offsets) + thing.center
