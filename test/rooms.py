"""Rooms of boxes, ray-cast into views with exact depth and masks."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from group3d import Config, Mask, SceneMap, View

WALL, FLOOR = (200, 200, 200), (90, 90, 90)
COLORS = {
    "chair": (250, 0, 0),
    "table": (0, 250, 0),
    "bowl": (0, 0, 250),
    "cabinet": (250, 250, 0),
    "gizmo": (250, 0, 250),
    "pillow": (0, 250, 250),
}


@dataclass(frozen=True)
class Thing:
    label: str
    center: tuple
    size: tuple
    yaw: float = 0.0


FURNITURE = [
    Thing("table", (0.0, 0.0, 0.35), (1.2, 0.7, 0.7), 0.5),
    Thing("bowl", (0.1, 0.0, 0.78), (0.25, 0.25, 0.16), 0.5),
    Thing("chair", (1.2, -0.6, 0.45), (0.45, 0.5, 0.9), 0.2),
    Thing("chair", (-1.1, 0.7, 0.45), (0.45, 0.5, 0.9), 1.0),
]


def look_at(position, target):
    forward = np.subtract(target, position) / np.linalg.norm(np.subtract(target, position))
    right = np.cross(forward, (0, 0, 1)) / np.linalg.norm(np.cross(forward, (0, 0, 1)))
    pose = np.eye(4)
    pose[:3] = np.c_[right, np.cross(forward, right), forward, position]
    return pose


def transform(yaw, shift_m):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("z", yaw).as_matrix(), shift_m
    return matrix


def orbit(count, radius_m=2.8):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False) + 0.1
    return [look_at((radius_m * np.cos(a), radius_m * np.sin(a), 1.6), (0, 0, 0.4)) for a in angles]


def _slab(thing, origin, rays):
    rotation = Rotation.from_euler("z", thing.yaw).as_matrix()
    ends = (np.multiply.outer((-0.5, 0.5), thing.size) - (origin - thing.center) @ rotation)[:, None, None]
    distances = ends / (rays @ rotation + 1e-12)
    return distances.min(0).max(-1), distances.max(0).min(-1)


def render(things, pose, name="0", width=160):
    """A view inside a 7 x 7 x 2.6 m room, and the mask of each thing that shows."""
    height, focal = width * 3 // 4, width * 0.8
    intrinsics = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
    v, u = np.mgrid[:height, :width]
    rays = np.stack([u, v, np.ones_like(u)], -1) @ (pose[:3, :3] @ np.linalg.inv(intrinsics)).T
    depths = [_slab(Thing("room", (0, 0, 1.3), (7, 7, 2.6)), pose[:3, 3], rays)[1]]
    for thing in things:
        near, far = _slab(thing, pose[:3, 3], rays)
        depths.append(np.where((near < far) & (near > 0), near, np.inf))
    owner, depth_m = np.argmin(depths, 0), np.min(depths, 0).astype(np.float32)
    rgb = np.array([WALL] + [COLORS[thing.label] for thing in things], np.uint8)[owner]
    rgb[(owner == 0) & (pose[2, 3] + rays[..., 2] * depth_m < 0.01)] = FLOOR
    masks = [Mask(t.label, 0.8, owner == i) for i, t in enumerate(things, 1) if (owner == i).sum() > 20]
    return View(name, int(name), rgb, depth_m, intrinsics, pose), masks


def record(things=FURNITURE, poses=None, width=160):
    return [render(things, pose, str(index), width) for index, pose in enumerate(poses or orbit(12))]


def noisy_room(seed, views=14):
    """Random furniture as a poor detector sees it: misses, synonyms, wrong names, joined and ragged masks."""
    rng = np.random.default_rng(seed)
    things = [
        Thing(rng.choice(["chair", "table", "cabinet"]), (x, y, size[2] / 2), tuple(size), rng.uniform(0, 1.5))
        for x in (-0.8, 0, 0.8)
        for y in (-0.5, 0.4)
        for size in [rng.uniform(0.3, 0.8, 3)]
    ]
    recording = []
    for view, masks in record(things, orbit(views)):
        found = []
        for mask in masks:
            pixels = np.roll(mask.pixels, rng.integers(-2, 3, 2), (0, 1))
            pixels = pixels | rng.choice(masks).pixels if rng.random() < 0.1 else pixels
            label = rng.choice([mask.label, SYNONYMS[mask.label], "bowl"], p=[0.65, 0.3, 0.05])
            found += [Mask(label, rng.uniform(0.3, 0.9), pixels)] * int(rng.random() < 0.85)
        noise = rng.normal(1, 0.003, view.depth_m.shape).astype(np.float32)
        recording.append((replace(view, depth_m=view.depth_m * noise), found))
    return recording


SYNONYMS = {"chair": "stool", "table": "desk", "cabinet": "dresser"}
GROUPS = [list(pair) for pair in SYNONYMS.items()]


def mapped(recording, groups=GROUPS, **settings):
    scene = SceneMap(Config(**{"device": "cpu", **settings}), groups)
    for view, masks in recording:
        scene.add(view, masks)
    return scene


def everything(scene):
    return scene.update() + scene.candidates()


def objects_from(recording, views):
    """The map of these views, which were read back from somewhere, with the recording's masks."""
    return mapped(
        [(view, masks) for view, (_, masks) in zip(views, recording, strict=True)], (), device="auto"
    ).update()


def moved(recording, shift_m):
    offset = np.pad(np.array(shift_m, float)[:, None], ((0, 1), (3, 0)))
    return [(replace(view, world_T_camera=view.world_T_camera + offset), masks) for view, masks in recording]


def write_folder(folder, recording):
    for part in ("color", "depth", "pose", "intrinsic"):
        (folder / part).mkdir(parents=True)
    for view, _ in recording:
        Image.fromarray(view.rgb).save(folder / "color" / f"{view.name}.png")
        Image.fromarray((view.depth_m * 1000).round().astype(np.uint16)).save(folder / "depth" / f"{view.name}.png")
        np.savetxt(folder / "pose" / f"{view.name}.txt", view.world_T_camera)
    np.savetxt(folder / "intrinsic" / "intrinsic_color.txt", view.intrinsics)
    return folder


def assert_finds(objects, things, within_m=0.08):
    assert sorted(item.label for item in objects) == sorted(thing.label for thing in things)
    for thing in things:
        item = min(
            (o for o in objects if o.label == thing.label),
            key=lambda o: np.linalg.norm(np.subtract(o.center, thing.center)),
        )
        quarter_turns = round((thing.yaw - item.yaw) / (np.pi / 2))
        size = (item.size[quarter_turns % 2], item.size[1 - quarter_turns % 2], item.size[2])
        np.testing.assert_allclose(item.center, thing.center, atol=within_m)
        np.testing.assert_allclose(size, thing.size, atol=1.5 * within_m)


def assert_same(these, those, within_m=0.001, shift=(0, 0, 0)):
    """The same objects, ids and stamps aside."""
    assert sorted(o.label for o in these) == sorted(o.label for o in those)
    left = list(those)
    for item in these:
        twin = min((o for o in left if o.label == item.label), key=lambda o: _gap(o, item, shift))
        left.remove(twin)
        assert _gap(twin, item, shift) <= within_m, (item, twin)
        assert twin.views == item.views and twin.labels == pytest.approx(item.labels, abs=within_m), (item, twin)


def _gap(one, other, shift):
    places = np.subtract([one.center, one.min, one.max], [other.center, other.min, other.max]) - shift
    corner_m = (one.yaw - other.yaw) * np.hypot(*one.size[:2]) / 2
    return np.abs([*places.ravel(), *np.subtract(one.size, other.size), corner_m, one.score - other.score]).max()
