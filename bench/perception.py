"""`group3d detect` against the same three models called plainly on every view, in one run.

python bench/perception.py SCENE [--device cpu] [--plain-views 6] [--set KEY=VALUE ...]

Ours is the whole command, start-up and output included. The plain time leaves both out.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace

import numpy as np
import torch
import transformers as tf
from scipy.spatial.transform import Rotation
from torchvision.ops import nms

from group3d import Config, Detector
from group3d.cli.settings import gather_config
from group3d.models.grounded_sam import MAX_BOXES, SAME_BOX_IOU
from group3d.models.loading import Runtime
from group3d.models.owl import Owl
from group3d.recordings.folder import SceneFolder
from group3d.vocabulary.words import STARTER

PROMPT = "List at most 5 objects in this image as comma-separated singular nouns."


@torch.inference_mode()
def plain_seconds(folder: SceneFolder, config: Config, views: int) -> float:
    """fp32, default sizes, no image splitting."""
    device = config.device
    kinds = tf.AutoModelForImageTextToText, tf.OwlViTForObjectDetection, tf.Sam2Model
    names = config.choice("proposer"), config.choice("segmenter"), config.mask_model
    llm, owl, sam = (
        kind.from_pretrained(name, dtype=torch.float32).to(device) for kind, name in zip(kinds, names, strict=True)
    )
    llm_in, owl_in, sam_in = (
        tf.AutoProcessor.from_pretrained(names[0]),
        tf.OwlViTProcessor.from_pretrained(names[1]),
        tf.Sam2Processor.from_pretrained(names[2]),
    )
    llm_in.image_processor.do_image_splitting = False
    question = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PROMPT}]}]
    prompt, times = llm_in.apply_chat_template(question, add_generation_prompt=True), []
    for name in folder.names[:: len(folder.names) // (views + 1)][: views + 1]:
        rgb, start = folder.read(name).rgb, time.perf_counter()
        llm.generate(**llm_in(text=prompt, images=[rgb], return_tensors="pt").to(device), max_new_tokens=17)
        output = owl(
            **owl_in(text=[[f"a photo of a {n}" for n in STARTER]], images=rgb, return_tensors="pt").to(device)
        )
        (found,) = owl_in.post_process_grounded_object_detection(output, Owl.min_score, [rgb.shape[:2]])
        if boxes := found["boxes"][nms(found["boxes"], found["scores"], SAME_BOX_IOU)[:MAX_BOXES]].tolist():
            inputs = sam_in(images=rgb, input_boxes=[boxes], return_tensors="pt").to(device)
            sam_in.post_process_masks(sam(**inputs, multimask_output=False).pred_masks, inputs["original_sizes"])[
                0
            ].cpu()
        times.append(time.perf_counter() - start)
    return sum(times[1:]) / views  # the first warms up


def steady_rate(folder: SceneFolder, config: Config) -> tuple[float, float]:
    """Keyframes a second through `Detector.process` once it is warm, and masks a keyframe."""
    detector, views = Detector(config), [folder.read(name) for name in folder.names]
    for view in views[:8]:
        detector.process(view)
    start, before = time.perf_counter(), len(detector.map)
    masks = sum(len(detector.process(view)) for view in views[8:])
    return (len(detector.map) - before) / (time.perf_counter() - start), masks / (len(detector.map) - before)


def with_pose_error(world_T_camera: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    error = np.eye(4)
    error[:3, :3] = Rotation.from_rotvec(rng.normal(0, 0.3, 3), degrees=True).as_matrix()
    error[:3, 3] = rng.normal(0, 0.006, 3)
    return world_T_camera @ error


def lap_seconds(folder: SceneFolder, config: Config) -> list[float]:
    """CPU time of two laps at a view a second. The second has the same images, with 1 cm and 0.5° of pose error."""
    detector, rng, seconds = Detector(config), np.random.default_rng(0), []
    for lap in range(2):
        start_s = time.process_time()
        for index, name in enumerate(folder.names, lap * len(folder.names)):
            view = folder.read(name)
            pose = with_pose_error(view.world_T_camera, rng) if lap else view.world_T_camera
            detector.process(replace(view, name=str(index), stamp_ns=index * 10**9, world_T_camera=pose))
        detector.finish()
        seconds.append(time.process_time() - start_s)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scene")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--plain-views", type=int, default=6)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--out", help="keep the command's results here")
    parser.add_argument("--steady", action="store_true", help="also time the Python interface without start-up")
    parser.add_argument("--laps", action="store_true", help="only compare a second lap with the first")
    options = parser.parse_args()
    folder, config = SceneFolder(options.scene), gather_config(None, options.set, device=options.device)
    if options.laps:
        print("CPU time of the first lap and the second: {:.0f} s, {:.1f} s".format(*lap_seconds(folder, config)))
        return
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "group3d", "detect", options.scene, "--out", options.out or scratch]
        start = time.perf_counter()
        subprocess.run(
            [*command, "--device", options.device, *(f"--set={s}" for s in options.set)],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        ours_s = (time.perf_counter() - start) / len(folder.names)
    peak_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    print(
        f"group3d detect in {Runtime.of(config).dtype}: {ours_s:.3f} s a view, {peak_gb:.2f} GB at the peak", flush=True
    )
    plain_s = plain_seconds(folder, config, options.plain_views)
    print(f"plain: {plain_s:.3f} s a view, {plain_s / ours_s:.1f} times as long", flush=True)
    if options.steady:
        print("steady: {:.1f} keyframes a second, with {:.1f} masks each".format(*steady_rate(folder, config)))


if __name__ == "__main__":
    main()
