"""Depth Anything 3 and VGGT, which give depth and poses for a window of views, in a frame and scale of their own."""

from __future__ import annotations

import json
import logging
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import torch
from safetensors.torch import load_model
from torch import Tensor

from group3d.config import Config
from group3d.config.depth import WINDOW_MODELS
from group3d.errors import ModelError, first_line
from group3d.geometry.camera import resized_intrinsics
from group3d.models.hub import model_folder
from group3d.models.loading import Runtime
from group3d.types import Array, View

PATCH_PX = 14
DROPPED_SHARE = 0.15  # the least confident depth, as in the paper
MAX_CONFIDENCE = 0.9
logger = logging.getLogger(__name__)
Outputs = tuple[Tensor, Tensor, Tensor, Tensor]
"""For each view its depth, confidence above 1, camera_T_window (3 x 4 or 4 x 4) and intrinsics."""


class WindowNetwork(ABC):
    long_side_px: int
    install: str
    is_metric = False
    takes_portrait = True

    def __init__(self, config: Config) -> None:
        self.name = config.window_weights()
        self._runtime = Runtime.of(config)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of what the makers' code uses, which no user can mend
                self._import()
        except ImportError as error:
            raise ModelError(
                f"depth {config.depth} is not installed ({first_line(error)}); run: {self.install}"
            ) from None
        folder = model_folder(self.name)
        try:
            # The makers' own loaders would also open a pickle.
            model = self._build(json.loads((folder / "config.json").read_bytes()))
            missing, _ = load_model(model, folder / "model.safetensors", strict=False)
            if len(missing) > 0.05 * len(model.state_dict()):
                raise ValueError(f"it lacks {len(missing)} tensors")
            self._model: Any = model.to(self._runtime.device).eval()
        except Exception as error:
            fix = f"set window_model to weights such as {WINDOW_MODELS[config.depth]}"
            raise ModelError(f"cannot load {self.name}: {first_line(error)}; {fix}") from error

    @abstractmethod
    def _import(self) -> None: ...

    @abstractmethod
    def _build(self, settings: dict[str, Any]) -> torch.nn.Module: ...

    @abstractmethod
    def _run(self, images: Tensor, cameras: tuple[Tensor, Tensor] | None) -> Outputs:
        """`images` is 1 x views x 3 x height x width in [0, 1]; `cameras`, if known, camera_T_first and intrinsics."""

    @torch.inference_mode()
    def predict(self, views: Sequence[View]) -> list[View]:
        """The views with the network's depth, confidence, intrinsics and poses."""
        canvas, crops = _on_one_canvas([view.rgb for view in views], self.long_side_px, self.takes_portrait)
        device, reduced = self._runtime.device, self._runtime.dtype == torch.bfloat16
        try:
            images = torch.from_numpy(canvas).to(device).permute(0, 3, 1, 2)[None].contiguous() / 255
            # The makers keep their heads in full precision on CUDA only.
            with torch.autocast(device.type, torch.bfloat16, enabled=reduced and device.type == "cuda"):
                outputs = self._run(images, _cameras(views, crops, images))
        except RuntimeError as error:
            raise ModelError(f"{self.name} failed: {first_line(error)}; lower window_views") from error
        arrays = (output.float().cpu().numpy() for output in outputs)
        return [_predicted(*each) for each in zip(views, crops, *arrays, strict=True)]


def _on_one_canvas(
    images: Sequence[Array], long_side_px: int, portrait: bool
) -> tuple[Array, list[tuple[slice, slice]]]:
    """Upright and sideways photos are centred on white, in whole patches. Also returns where each lies."""
    shapes = np.array([image.shape[:2] for image in images])
    shapes = PATCH_PX * np.round(shapes * long_side_px / PATCH_PX / shapes.max(1, keepdims=True)).clip(2).astype(int)
    canvas_shape = shapes.max(0) if portrait else np.array([shapes[:, 0].max(), long_side_px])
    canvas, crops = np.full((len(images), *canvas_shape, 3), 255, np.uint8), []
    for sheet, image, shape in zip(canvas, images, shapes, strict=True):
        (top, left), (height, width) = map(int, (canvas_shape - shape) // 2), map(int, shape)
        crops.append((slice(top, top + height), slice(left, left + width)))
        how = cv2.INTER_AREA if len(image) > height else cv2.INTER_CUBIC
        sheet[crops[-1]] = cv2.resize(image, (width, height), interpolation=how)
    return canvas, crops


def _cameras(views: Sequence[View], crops: Sequence[tuple[slice, slice]], like: Tensor) -> tuple[Tensor, Tensor] | None:
    if any(view.world_T_camera is None for view in views):
        return None
    poses = np.array([view.world_T_camera for view in views])
    camera_T_first = np.linalg.inv(poses) @ poses[0]
    camera_T_first[:, :3, 3] /= max(0.1, float(np.median(np.linalg.norm(camera_T_first[:, :3, 3], axis=1))))
    intrinsics = []
    for view, (rows, columns) in zip(views, crops, strict=True):
        matrix = resized_intrinsics(
            view.intrinsics, view.rgb.shape, (rows.stop - rows.start, columns.stop - columns.start)
        )
        matrix[:2, 2] += columns.start, rows.start
        intrinsics.append(matrix)
    return like.new_tensor(camera_T_first)[None], like.new_tensor(np.array(intrinsics))[None]


def _predicted(
    view: View, crop: tuple[slice, slice], depth: Array, sureness: Array, pose: Array, calibration: Array
) -> View:
    depth, confidence = depth[crop], MAX_CONFIDENCE * (1 - 1 / np.fmax(sureness[crop], 1.01))
    kept = (confidence >= np.quantile(confidence, DROPPED_SHARE)) & (depth > 0) & np.isfinite(depth)
    height, width = view.rgb.shape[:2]
    fx, fy = calibration[0, 0] * width / depth.shape[1], calibration[1, 1] * height / depth.shape[0]
    window_T_camera = np.eye(4)
    window_T_camera[:3] = np.c_[pose[:3, :3].T, -pose[:3, :3].T @ pose[:3, 3]]
    return replace(
        view,
        depth_m=np.where(kept, depth, np.float32("nan")),
        confidence=confidence * kept,
        intrinsics=np.array([[fx, 0, (width - 1) / 2], [0, fy, (height - 1) / 2], [0, 0, 1]]),
        world_T_camera=window_T_camera,
    )


class DepthAnything3(WindowNetwork):
    """Its network without its `api` module, which imports a dozen packages for exports and prints as it runs."""

    long_side_px = 504
    install = (
        "pip install addict einops evo omegaconf && "
        "pip install --no-deps git+https://github.com/ByteDance-Seed/Depth-Anything-3"
    )

    def _import(self) -> None:
        import depth_anything_3.model.da3  # noqa: F401

    def _build(self, settings: dict[str, Any]) -> torch.nn.Module:
        from depth_anything_3.cfg import create_object, load_config
        from depth_anything_3.registry import MODEL_REGISTRY

        if (preset := str(settings.get("model_name"))) not in MODEL_REGISTRY:
            raise ValueError("its config.json names no Depth Anything 3 model")
        if preset.startswith(("da3mono", "da3metric")):
            raise ValueError("it sees one view at a time, and gives no poses")
        self.is_metric = preset.startswith("da3nested")
        return torch.nn.ModuleDict({"model": create_object(load_config(MODEL_REGISTRY[preset]))})

    def _run(self, images: Tensor, cameras: tuple[Tensor, Tensor] | None) -> Outputs:
        mean, deviation = images.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        output = self._model.model((images - mean) / deviation, *cameras or ())
        return output["depth"][0], output["depth_conf"][0], output["extrinsics"][0], output["intrinsics"][0]


class Vggt(WindowNetwork):
    long_side_px = 518
    takes_portrait = False  # its own loader always gives it this width
    install = "pip install einops && pip install --no-deps git+https://github.com/facebookresearch/vggt"

    def _import(self) -> None:
        import vggt.models.vggt  # noqa: F401

    def _build(self, settings: dict[str, Any]) -> torch.nn.Module:
        from vggt.models.vggt import VGGT

        model = VGGT(**{key: settings[key] for key in ("img_size", "patch_size", "embed_dim") if key in settings})
        model.point_head = model.track_head = None
        return model

    def _run(self, images: Tensor, cameras: tuple[Tensor, Tensor] | None) -> Outputs:
        from vggt.utils.pose_enc import pose_encoding_to_extri_intri

        output = self._model(images)
        poses, intrinsics = pose_encoding_to_extri_intri(output["pose_enc"].float(), images.shape[-2:])
        return output["depth"][0, ..., 0], output["depth_conf"][0], poses[0], intrinsics[0]


def load_window_network(config: Config) -> WindowNetwork:
    if config.window_weights() == WINDOW_MODELS["vggt"]:
        logger.warning("%s is for non-commercial use; else use depth da3, or set window_model", WINDOW_MODELS["vggt"])
    return DepthAnything3(config) if config.depth == "da3" else Vggt(config)
