import pytest
import torch
from paint import PaintAppearance, PaintSegmenter
from rooms import FURNITURE, assert_finds, everything, mapped

from group3d import Config, Detector, read_views
from group3d.models.stack import Models


@pytest.mark.parametrize(
    "mistake",
    [
        lambda gpu, cpu: gpu + cpu,
        lambda gpu, cpu: torch.cat([cpu, gpu.float()]),
        lambda gpu, cpu: cpu[gpu],
        lambda gpu, cpu: gpu.index_select(0, cpu),
        lambda gpu, cpu: gpu.sum().numpy(),
        lambda gpu, cpu: torch.nn.Linear(3, 3).to("cuda")(cpu.float()),
    ],
)
def test_the_stand_in_refuses_what_cuda_refuses(stand_in_gpu, mistake):
    with pytest.raises((RuntimeError, TypeError), match="cuda:0"):
        mistake(torch.arange(3, device="cuda"), torch.arange(3))


def test_the_stand_in_counts_uploads_and_waits(stand_in_gpu):
    values = torch.arange(3).to("cuda") * 2
    assert values[values > 0].cpu().numpy().tolist() == [2, 4]
    assert stand_in_gpu.counts == {"uploads": 1, "waits": 2}


def test_a_view_costs_few_uploads_and_waits_however_many_came_before(stand_in_gpu, recording):
    scene, counts = mapped([], device="cuda"), []
    for step in recording * 3:
        stand_in_gpu.counts.clear()
        scene.add(*step)
        scene.update()
        counts.append(stand_in_gpu.counts.copy())
    assert max(count["waits"] for count in counts) <= 35 and max(count["uploads"] for count in counts) <= 55


@pytest.mark.usefixtures("cuda")
def test_cuda_keeps_and_judges_crops(recording):
    detector = Detector(Config(device="cuda"), Models(PaintSegmenter(), appearance=PaintAppearance()))
    for view, _ in recording:
        detector.process(view)
    assert_finds(detector.finish(), FURNITURE)


@pytest.mark.weights
@pytest.mark.usefixtures("cuda")
def test_cuda_runs_the_default_models():
    detector = Detector(Config(device="cuda", precision="fp32", extra_labels=["gizmo"]))
    masks = detector.process(next(iter(read_views("sample"))))
    detector.finish()
    assert masks and detector.perception.questions and not detector.perception.problems
    assert all(record.opinion for record in detector.map.crops_to_judge()) and everything(detector.map)
