"""Each backend against the library's own plain use of the same model. Random weights say nothing about quality."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
import transformers as tf

from group3d import Config, Detector, device
from group3d.errors import ConfigError, ModelError
from group3d.models.grounded_sam import GroundedSam
from group3d.models.grounding_dino import GroundingDino
from group3d.models.llm import LlmGrouper
from group3d.models.loading import Runtime
from group3d.models.local_chat import LocalChat
from group3d.models.owl import Owl
from group3d.models.packed_linear import pack_linears
from group3d.models.sam3 import Sam3
from group3d.models.siglip import Siglip
from group3d.models.stack import load_models
from group3d.vocabulary.catalogue import CATALOGUE

CPU = Runtime(torch.device("cpu"), torch.float32)
NAMES = ["chair", "office table", "lamp"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    builds = {"OwlViT": (tiny.owl, "OwlViT"), "Owlv2": (tiny.owl, "Owlv2"), "dino": (tiny.grounding_dino,)}
    builds |= {"sam2": (tiny.sam2,), "sam3": (tiny.sam3,), "qwen": (tiny.qwen3_vl,)}
    builds |= {"siglip": (tiny.appearance, "Siglip"), "clip": (tiny.appearance, "CLIP")}
    return {name: tiny.save(tmp_path_factory.mktemp(name), *build) for name, build in builds.items()}


def picture(height, width):
    v, u = np.mgrid[:height, :width]
    return (127 + 120 * np.sin(np.stack([u / 9, v / 7, (u + v) / 13], -1))).astype(np.uint8)


@pytest.mark.parametrize(("kind", "height"), [("OwlViT", 96), ("OwlViT", 24), ("Owlv2", 72)])
def test_owl_gives_the_librarys_boxes_and_scores(folders, kind, height):
    rgb, model = picture(height, 96), tf.AutoModelForZeroShotObjectDetection.from_pretrained(folders[kind])
    images = getattr(tf, f"{kind}ImageProcessor")(size={"height": 96, "width": 96})
    text = tf.AutoTokenizer.from_pretrained(folders[kind])(
        [f"a photo of a {n}" for n in NAMES], padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        output = model(**text, **images(rgb, return_tensors="pt"))
    expected = images.post_process_object_detection(output, -1, [(height, 96)])[0]
    boxes, scores = Owl(folders[kind], CPU).open(rgb).find(NAMES)
    torch.testing.assert_close(scores, output.logits[0].sigmoid(), atol=2e-3, rtol=0)
    torch.testing.assert_close(
        boxes, (expected["boxes"] / torch.tensor([96, height] * 2)).clamp(0, 1), atol=2e-3, rtol=0
    )


def test_grounding_dino_gives_the_librarys_scores_and_splits_long_lists(folders):
    rgb, dino = picture(800, 800), GroundingDino(folders["dino"], CPU)
    processor = tf.GroundingDinoProcessor(
        tf.GroundingDinoImageProcessor(), tf.AutoTokenizer.from_pretrained(folders["dino"])
    )
    with torch.no_grad():
        output = tf.GroundingDinoForObjectDetection.from_pretrained(folders["dino"])(
            **processor(rgb, [NAMES], return_tensors="pt")
        )
    by_token = output.logits[0].sigmoid()
    expected = torch.stack([by_token[:, 1], by_token[:, 3:5].mean(1), by_token[:, 6]], 1)
    boxes, scores = dino.open(rgb).find([*NAMES, "a " * 40])
    assert boxes.shape == (24, 4) and not scores[:12, 3].any()
    torch.testing.assert_close(scores[:12, :3], expected, atol=2e-3, rtol=0)


def test_sam3_with_batched_cached_names_equals_the_library_name_by_name(folders):
    rgb, model = picture(112, 112), tf.Sam3Model.from_pretrained(folders["sam3"])
    images = tf.Sam3ImageProcessor(size={"height": 112, "width": 112})
    processor, sam = (
        tf.Sam3Processor(images, tf.AutoTokenizer.from_pretrained(folders["sam3"])),
        Sam3(folders["sam3"], CPU, 0.01),
    )
    encodings = []
    sam._model.vision_encoder.register_forward_hook(lambda *_: encodings.append(1))
    frame = sam.open(rgb)
    masks = frame.segment(NAMES[:2]) + frame.segment(NAMES[2:])
    for name in NAMES:
        with torch.no_grad():
            output = model(**processor(rgb, name, return_tensors="pt"))
        (expected,) = processor.post_process_instance_segmentation(output, 0.01, target_sizes=[(112, 112)])
        own = [mask for mask in masks if mask.label == name]
        assert own and [mask.score for mask in own] == pytest.approx(expected["scores"].tolist(), abs=1e-5)
        assert (np.array([mask.pixels for mask in own]) == expected["masks"].numpy()).mean() > 0.99
    assert len(encodings) == 1


def test_a_box_goes_to_its_best_name_and_a_better_late_name_replaces_it():
    table = {"chair": [0.5, 0.45, 0.1], "stool": [0.3, 0.3, 0.1], "throne": [0.7, 0.1, 0.1], "lamp": [0.4, 0.1, 0.3]}
    boxes = torch.tensor([[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.52], [0.6, 0.6, 1, 1]])
    found = SimpleNamespace(find=lambda names: (boxes, torch.tensor([table[name] for name in names]).T))
    finder = SimpleNamespace(open=lambda rgb: found, min_score=0.2, revisits_per_view=1)
    sam = SimpleNamespace(masks=lambda rgb, boxes: np.ones((len(boxes), 4, 4), bool))
    frame = GroundedSam(finder, sam, 0).open(np.zeros((4, 4, 3), np.uint8))
    (chair,) = frame.segment(["stool", "chair"])
    (lamp,), (throne,) = frame.segment(["lamp"]), frame.segment(["throne"])
    assert [(m.label, m.replaces) for m in (chair, lamp, throne)] == [
        ("chair", None),
        ("lamp", None),
        ("throne", chair),
    ]
    frame = GroundedSam(finder, sam, 0).open(np.zeros((4, 4, 3), np.uint8))
    assert [m.label for m in frame.segment(["stool"]) + frame.segment_rest(["throne", "lamp"])] == ["stool", "lamp"]


@pytest.mark.parametrize("kind", ["siglip", "clip"])
def test_a_crop_that_its_mask_fills_gets_the_librarys_logits(folders, kind):
    rgb, own = picture(64, 64), Siglip(folders[kind], CPU)
    model, tokenizer = tf.AutoModel.from_pretrained(folders[kind]), tf.AutoTokenizer.from_pretrained(folders[kind])
    longest = model.config.text_config.max_position_embeddings
    text = tokenizer(
        [f"a photo of a {n}." for n in NAMES], padding="max_length", max_length=longest, return_tensors="pt"
    )
    size = {"size": {"height": 64, "width": 64}, "do_center_crop": False}
    with torch.no_grad():
        output = model(**text, **tf.AutoImageProcessor.from_pretrained(folders[kind], **size)(rgb, return_tensors="pt"))
    logits = own.logit_scale * own.embed_images([rgb], [np.full((28, 28), 255, np.uint8)]) @ own.embed_names(NAMES).T
    np.testing.assert_allclose(torch.tensor(logits).log_softmax(1), output.logits_per_image.log_softmax(1), atol=1e-3)


def test_qwen3_vl_answers_within_its_limit_and_looks_at_the_image(folders):
    chat, steps = LocalChat(folders["qwen"], CPU), []
    assert chat._model is None
    first = chat.ask("a photo of", None, {}, 4)
    chat.free()
    assert chat._model is None and chat.ask("a photo of", None, {}, 4) == first
    chat._model.lm_head.register_forward_hook(lambda _, __, logits: steps.append(logits))
    for rgb in (picture(96, 128), 255 - picture(96, 128), None):
        assert isinstance(chat.ask("a photo of", rgb, {}, 4), str)
    assert len(steps) == 12 and not torch.equal(steps[0], steps[4]) and not chat.capable


@pytest.mark.parametrize(
    ("kind", "precision"), [("sam3", "fp32"), ("sam3", "bf16"), ("Owlv2", "auto"), ("dino", "auto")]
)
def test_each_segmenter_runs_from_a_local_folder_into_the_map(folders, recording, kind, precision, device):
    paths = {
        "segmenter": folders[kind],
        "mask_model": folders["sam2"],
        "proposer": folders["qwen"],
        "text_model": folders["OwlViT"],
        "appearance_model": folders["clip" if kind == "dino" else "siglip"],
    }
    config = Config(
        profile="full", extra_labels=NAMES, min_mask_score=0.01, precision=precision, device=device, **paths
    )
    detector = Detector(config)
    masks = detector.process(recording[0][0])
    detector.finish()
    names = {*detector.perception.names, "person", *(CATALOGUE if kind == "Owlv2" else ())}
    assert masks and all(mask.shape == (120, 160) and mask.label in names for mask in masks)
    needed = detector.map.crops_to_judge("useful" if device == "cpu" else "all")
    assert {record.opinion.model for record in needed} == {paths["appearance_model"]}
    assert len(detector.map) == 1 and not detector.perception.problems


def test_the_llm_groups_when_it_is_capable(folders):
    own = {"segmenter": folders["sam3"], "appearance_model": "none"}
    config = Config(**own, server_url="http://127.0.0.1:9/v1", server_model="never asked")
    assert isinstance(load_models(config).grouper, LlmGrouper)
    for_grouping = load_models(config.model_copy(update={"proposer": "none", "grouper": "llm"}))
    assert isinstance(for_grouping.grouper, LlmGrouper) and not for_grouping.proposer
    assert not isinstance(load_models(Config(**own, proposer=folders["qwen"])).grouper, LlmGrouper)


def test_loading_errors_say_what_to_do(folders, tmp_path):
    with pytest.raises(ModelError, match="there is no model folder"):
        load_models(Config(segmenter=str(tmp_path / "missing")))
    with pytest.raises(ConfigError, match="is a sam2 model"):
        load_models(Config(segmenter=folders["sam2"]))
    with pytest.raises(ConfigError, match="is a sam2 model; use SigLIP"):
        load_models(Config(segmenter=folders["sam3"], proposer="none", appearance_model=folders["sam2"]))
    model = tf.Sam3Model.from_pretrained(folders["sam3"])
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(ModelError, match="safetensors"):
        load_models(Config(segmenter=str(tmp_path)))
    for file in ("config.json", "model.safetensors"):
        shutil.copy(Path(folders["OwlViT"], file), tmp_path)
    with pytest.raises(ModelError, match="lacks its tokenizer's files"):
        Owl(str(tmp_path), CPU)


def test_auto_takes_no_gpu_on_which_a_kernel_fails_and_says_why(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(device, "_cuda_failure", device._cuda_failure.__wrapped__)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", fail)
    assert device.resolve_device("auto").type == "cpu" and "no kernel image" in device.describe_device("auto")
    with pytest.raises(ConfigError, match="no kernel image"):
        device.resolve_device("cuda")


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("seed", range(4))
def test_packed_layers_compute_what_plain_ones_do(seed):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(24, 7 + seed, bias=seed % 2), torch.nn.Linear(7 + seed, 3))
    inputs = torch.randn(seed + 1, 24, 5).transpose(1, 2)
    with torch.inference_mode():
        plain = model(inputs)
        pack_linears(model, [torch.float32])
        assert not list(model.parameters())
        assert torch.allclose(model(inputs), plain, atol=1e-5)
