"""The real classes with small random weights. This checks our calls, and says nothing about quality."""

import json
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import textured
import tiny
import torch
import transformers as tf
from safetensors.torch import save_model
from textured import depth_errors

from group3d import Config
from group3d.depth.networks.monocular import DepthNetwork
from group3d.depth.networks.multiview import _on_one_canvas, load_window_network
from group3d.depth.reconstructor import Reconstructor, reconstruct
from group3d.errors import ModelError
from group3d.geometry.transforms import check_rigid


def depth_anything(kind):
    backbone = tf.Dinov2Config(
        **tiny.SMALL | {"num_hidden_layers": 4}, out_indices=[1, 2, 3, 4], reshape_hidden_states=False, image_size=56
    )
    config = tf.DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=32,
        neck_hidden_sizes=[8] * 4,
        fusion_hidden_size=8,
        depth_estimation_type=kind,
        max_depth=20,
    )
    size = {"height": 56, "width": 56}
    images = tf.DPTImageProcessor(size=size, keep_aspect_ratio=True, ensure_multiple_of=14)
    return tf.DepthAnythingForDepthEstimation(config), images


def depth_pro(_):
    part = {"model_type": "dinov2", **tiny.SMALL, "image_size": 32, "patch_size": 4}
    config = tf.DepthProConfig(
        **{f"{name}_model_config": dict(part) for name in ("image", "patch", "fov")},
        patch_size=32,
        fusion_hidden_size=16,
        intermediate_hook_ids=[0],
        intermediate_feature_dims=[16],
        scaled_images_feature_dims=[16] * 3,
        use_fov_model=True,
    )
    return tf.DepthProForDepthEstimation(config), tf.DepthProImageProcessor(size={"height": 128, "width": 128})


def without_depth(count=4):
    return [replace(view, depth_m=None) for view, _ in textured.lap()[:count]]


@pytest.mark.parametrize(
    "build, kind", [(depth_anything, "relative"), (depth_anything, "metric"), (depth_pro, "metric")]
)
def test_a_transformers_model_runs_and_its_nonsense_is_not_mapped(tmp_path, build, kind, device):
    config = Config(depth=tiny.save(tmp_path, build, kind), device=device)
    network = DepthNetwork(config.depth, config)
    prediction = network.predict(without_depth()[0].rgb)
    assert network.is_metric == (kind == "metric") and prediction.shape == (180, 240) and np.isfinite(prediction).all()
    views = list(reconstruct(without_depth(2), config))
    assert len(views) == 2 and np.nanmedian(depth_errors(views[0], textured.lap()[0][0])) < 0.03


def test_a_network_fills_what_stereo_leaves_out(tmp_path, monkeypatch):
    network = DepthNetwork(tiny.save(tmp_path, depth_anything, "relative"), Config())
    truth, sparse = textured.lap()[0][0], next(reconstruct(without_depth()))
    sparse.depth_m[:, :40] = np.nan
    monkeypatch.setattr(network, "predict", lambda rgb: 37 / truth.depth_m - 4)
    view = network.complete(sparse)
    assert np.percentile(depth_errors(view, truth), 95) < 0.03
    assert view.confidence[:, :80].mean() < view.confidence[:, 100:200].mean()


@pytest.mark.parametrize("depth, module", [("da3", "depth_anything_3"), ("vggt", "vggt")])
def test_a_missing_package_gives_the_install_line(monkeypatch, depth, module):
    for name in [module, *(name for name in sys.modules if name.startswith(f"{module}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ModelError, match=r"pip install --no-deps git\+https://github.com/"):
        Reconstructor(Config(depth=depth))


def da3(monkeypatch):
    pytest.importorskip("depth_anything_3.model.da3")
    from depth_anything_3.cfg import create_object, load_config
    from depth_anything_3.registry import MODEL_REGISTRY

    model = torch.nn.ModuleDict({"model": create_object(load_config(MODEL_REGISTRY["da3-small"]))})
    return model, {"model_name": "da3-small"}


def vggt(monkeypatch):
    module = pytest.importorskip("vggt.models.vggt")
    monkeypatch.setattr(module, "Aggregator", partial(module.Aggregator, patch_embed="conv", num_heads=2))
    monkeypatch.setattr(module, "DPTHead", partial(module.DPTHead, features=16, out_channels=[16] * 4))
    return module.VGGT(embed_dim=32), {"embed_dim": 32}


@pytest.mark.parametrize("build", [da3, vggt])
def test_a_window_network_answers_for_upright_and_sideways_views(tmp_path, monkeypatch, build, device):
    torch.manual_seed(0)
    model, settings = build(monkeypatch)
    save_model(model, str(tmp_path / "model.safetensors"))
    (tmp_path / "config.json").write_text(json.dumps(settings))
    config = Config(depth=build.__name__, window_model=str(tmp_path), device=device)
    network = load_window_network(config)
    network.long_side_px = 112
    posed = without_depth(3)
    unposed = [replace(view, world_T_camera=None) for view in (*posed, replace(posed[0], rgb=np.rot90(posed[0].rgb)))]
    for views in (posed, unposed):
        for view, guess in zip(views, network.predict(views), strict=True):
            assert guess.depth_m.shape == guess.confidence.shape == ((84, 112) if len(view.rgb) == 180 else (112, 84))
            assert (guess.depth_m > 0).mean() > 0.8 and 0 < guess.confidence.max() < 1
            check_rigid(guess.world_T_camera)
    save_model(torch.nn.Linear(1, 1), str(tmp_path / "model.safetensors"))
    with pytest.raises(ModelError, match=r"lacks \d+ tensors"):
        load_window_network(config)


def test_a_portrait_image_is_padded_for_a_network_that_takes_none():
    canvas, ((rows, columns),) = _on_one_canvas([np.zeros((640, 480, 3), np.uint8)], 518, portrait=False)
    assert canvas.shape == (1, 518, 518, 3) and not canvas[0, rows, columns].any() and canvas[0, :, 0].all()
    assert _on_one_canvas([np.zeros((480, 640, 3), np.uint8)], 518, portrait=False)[0].shape == (1, 392, 518, 3)
