"""Any transformers depth-estimation model, such as Depth Anything V2 or Depth Pro."""

from __future__ import annotations

import logging
from dataclasses import replace

import numpy as np
import torch
from transformers import AutoImageProcessor, AutoModelForDepthEstimation

from group3d.config import Config
from group3d.depth.scale import AGREEMENT, fit_scale_and_shift, resampled
from group3d.errors import ModelError, first_line
from group3d.geometry.camera import shrunk
from group3d.models.loading import Runtime, pretrained, quieten
from group3d.types import Array, View

MIN_STEREO_CONFIDENCE = 0.4
MIN_SHARE = 0.5
UNCHECKED_CONFIDENCE = 0.5
_IMAGE_PX, _DEPTH_PX = 1536, 320
logger = logging.getLogger(__name__)


class DepthNetwork:
    def __init__(self, name: str, config: Config) -> None:
        quieten()
        self.name, self._runtime, self._warned = name, Runtime.of(config), False
        # Half precision has too few digits for a depth.
        self._model = self._runtime.model(AutoModelForDepthEstimation, name, dtype=torch.float32)
        self._processor = pretrained(AutoImageProcessor, name)
        settings = self._model.config
        self.is_metric = getattr(settings, "depth_estimation_type", "") == "metric" or (
            settings.model_type == "zoedepth" or getattr(settings, "use_fov_model", False)
        )

    @torch.inference_mode()
    def predict(self, rgb: Array) -> Array:
        """Metres if `is_metric`; else depth or its inverse, up to scale and shift."""
        image, shape = shrunk(rgb, _IMAGE_PX), shrunk(rgb, _DEPTH_PX).shape[:2]
        # ZoeDepth alone pads its input, and must be told how large that was.
        source = {"source_sizes": [image.shape[:2]]} if self._model.config.model_type == "zoedepth" else {}
        try:
            inputs = self._processor(images=image, return_tensors="pt", input_data_format="channels_last")
            outputs = self._model(**inputs.to(self._runtime.device))
            result = self._processor.post_process_depth_estimation(outputs, target_sizes=[shape], **source)
        except (RuntimeError, ValueError, TypeError) as error:
            raise ModelError(f"{self.name} failed: {first_line(error)}; try depth stereo or device cpu") from error
        return result[0]["predicted_depth"].float().cpu().numpy()

    def complete(self, view: View) -> View:
        """A view with stereo's depth, now with the network's, fitted to stereo's confident pixels."""
        assert view.depth_m is not None and view.confidence is not None
        sure_m = np.where(view.confidence >= MIN_STEREO_CONFIDENCE, view.depth_m, np.nan)
        depth_m, share = fit_scale_and_shift(self.predict(view.rgb), sure_m)
        if share < MIN_SHARE:
            if not self._warned:
                logger.warning(
                    "%s disagrees with stereo in view %s; such views keep stereo's depth", self.name, view.name
                )
            self._warned = True
            return view
        confirmed = np.abs(resampled(view.depth_m, depth_m.shape) / depth_m - 1) < AGREEMENT
        confidence = np.maximum(UNCHECKED_CONFIDENCE * share, confirmed * resampled(view.confidence, depth_m.shape))
        return replace(view, depth_m=depth_m, confidence=confidence * np.isfinite(depth_m))
