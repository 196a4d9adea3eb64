"""Every step that is captured as a CUDA graph, tested with a fake, the meta device and a GPU."""

import re
import sys

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.suites import ENCODERS
from fake_cuda_graph import FakeCudaGraph, NotCapturableError, patch_cuda_graphs
from rotsig.acceleration import (
    capture_cuda_graph,
    disable_optimizations,
    flags,
    initialize_device,
    optimization,
    release_memory,
)
from rotsig.acceleration import device as device_module
from rotsig.acceleration.cuda import graphs, memory
from rotsig.commands.profile_cell import generate_random_dataset
from rotsig.evaluation.unet import get_unet_trainer
from rotsig.execution.shards import evaluate_part
from rotsig.experiments.pretexts.settings import PRETEXT_SPECS
from rotsig.experiments.pretexts.trunk_trainer import TrunkTrainer
from rotsig.methods import METHODS
from rotsig.settings.encoders import get_random_weights_name
from rotsig.store.journals import unpack_series
from rotsig.training.pair_probe import PairProbe
from study_harness import TINY_ENCODER, InProcessCell, get_first_cell

PRETRAINING_SETTINGS = {
    "encoders": [TINY_ENCODER],
    "image_size": 32,
    "pretrain": {"epochs": 3, "batch_size": 8},
}
PRETEXT_SETTINGS = {"image_size": 32, "epochs": 3, "batch_size": 4, "learning_rate": 0.01}
PRETEXT_SETTINGS |= {"evaluation": {"epochs": 2}, "precision": "float32"}
CHECKPOINTING_CASE = "activation checkpointing"
# Each case is (experiment name, its configuration section, other configuration sections).
CASES = {
    **{
        name: ("signatures", PRETRAINING_SETTINGS | {"methods": [name], "probe": {"epochs": 3}}, {})
        for name in METHODS
    },
    "lars": (
        "signatures",
        PRETRAINING_SETTINGS | {"probe": {"epochs": 1}},
        {"simclr": {"optimizer": "lars"}},
    ),
    CHECKPOINTING_CASE: (
        "signatures",
        PRETRAINING_SETTINGS | {"methods": ["moco_v2"]},
        {"moco_v2": {"optimizer": "sgd"}},
    ),
    "policies": (
        "policies",
        PRETRAINING_SETTINGS
        | {"finetune": {"steps": 5, "batch_size": 4}, "augment": {"flip": True}},
        {},
    ),
    "U-Net": (
        "segmentation",
        PRETRAINING_SETTINGS
        | {"finetune": {"epochs": 2, "batch_size": 4}, "saliency": {"samples": 1}},
        {},
    ),
    **{
        name: ("pretexts", PRETEXT_SETTINGS | {"tasks": [name]}, {})
        for name in PRETEXT_SPECS
        if name != "random"
    },
}


@pytest.fixture
def cell_factory(case, tmp_path, monkeypatch):
    """A function that builds the InProcessCell of `case` on a device, with a GPU's code paths."""
    if case == CHECKPOINTING_CASE:
        monkeypatch.setattr(optimization, "get_free_gpu_bytes", lambda _: 1e9)
        monkeypatch.setattr(memory, "_MAX_STEP_MEMORY_FRACTION", 0)
    experiment, experiment_settings, other_sections = CASES[case]
    cell = get_first_cell(
        experiment,
        {experiment: experiment_settings | {"datasets": ["generated-blobs"]}} | other_sections,
    )
    dataset = generate_random_dataset(*((14, 36) if experiment == "pretexts" else (24, 32)))
    model_directories = (tmp_path / str(index) for index in range(9))

    def create_cell(device="cpu"):
        if torch.device(device).type != "cuda":
            monkeypatch.setattr(flags, "_CPU_DEVICE_TYPE", "none")
        return InProcessCell(cell, dataset, device, model_directory=next(model_directories))

    return create_cell


def evaluate_points(in_process_cell, *points):
    """Evaluate the main part at each (seed, angle) in `points`; return the last (metrics, gap)."""
    context, part = in_process_cell.context, in_process_cell.cell.parts["main"]
    return [evaluate_part(context, (*point, "main"), part)[:2] for point in points][-1]


def assert_close_metrics(metrics, expected):
    """Compare metrics that are continuous in the weights. Some CUDA sums have no fixed order."""
    for name in filter(re.compile("loss|dice$|variance").match, expected):
        values = [metrics[name], expected[name]]
        values = [unpack_series(value) if isinstance(value, str) else value for value in values]
        np.testing.assert_allclose(*values, rtol=2e-3, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("case", CASES)
def test_replay_equals_eager_bit_for_bit(case, cell_factory, monkeypatch):
    # A warm-up point captures the graphs, so that the compared point replays from its first step.
    warmup_points = [] if case in PRETEXT_SPECS else [(1, 10)]
    initial_replay_count = FakeCudaGraph.replay_count
    with patch_cuda_graphs():
        replayed = evaluate_points(cell_factory(), *warmup_points, (0, 45))
    assert FakeCudaGraph.replay_count > initial_replay_count
    monkeypatch.setattr(graphs, "_CudaGraphStep", lambda step: step)
    assert replayed == evaluate_points(cell_factory(), (0, 45))
    assert replayed[1] is None


def test_fake_graph_rejects_a_step_that_synchronizes_with_the_host(monkeypatch):
    monkeypatch.setattr(flags, "_CPU_DEVICE_TYPE", "none")
    with patch_cuda_graphs():
        step = capture_cuda_graph(lambda x: x * x.sum().item(), torch.device("cpu"))
        with pytest.raises(NotCapturableError):
            [step(torch.ones(2)) for _ in range(4)]


class MetaDeviceCheck(TorchDispatchMode):
    """A step decorator that asserts that all nonempty, non-scalar tensors are meta tensors."""

    def __call__(self, step):
        def run_checked_step(*inputs):
            with self:
                return step(*inputs)

        return run_checked_step

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if "_fused_" in str(operation):  # The meta device has no fused optimizer kernels.
            operation = lambda *_, **__: None  # noqa: E731
        result = operation(*args, **(kwargs or {}))
        tensors = [
            leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, torch.Tensor)
        ]
        assert all(tensor.is_meta for tensor in tensors if tensor.ndim and tensor.numel()), (
            operation
        )
        return result


@pytest.mark.parametrize("case", CASES)
def test_no_step_mixes_devices(case, cell_factory, monkeypatch):
    """The meta device substitutes for a GPU. It stores no values, so only single steps can run."""
    for optimizer_name in ("adam", "sgd"):
        module = sys.modules[f"torch.optim.{optimizer_name}"]
        monkeypatch.setattr(module, "_device_dtype_check_for_fused", lambda *_, **__: None)
    monkeypatch.setattr(graphs, "_CudaGraphStep", MetaDeviceCheck())
    in_process_cell, device = cell_factory("meta"), torch.device("meta")
    context, recipe = in_process_cell.context, in_process_cell.cell.recipe
    indices = torch.arange(4, device=device)
    if case in PRETEXT_SPECS:
        losses = [TrunkTrainer(context.build_task(0)[0], recipe.training, device).step(indices)]
    else:
        context.pretrainer.rotated_view.set_angle(45)
        losses = [context.pretrainer.step(indices, torch.zeros((), device=device))]
    if hasattr(recipe, "finetune"):
        losses.append(get_unet_trainer(context).step(indices))
    if hasattr(recipe, "probe"):
        features = torch.zeros(4, 8, device=device)
        losses.append(PairProbe(recipe.probe, 8, device).trainer.step(features, features[:, 0]))
    assert all(loss.is_meta for loss in losses)


@pytest.mark.parametrize("case", ["policies", "U-Net", "rotation"])
@pytest.mark.parametrize(("free_bytes", "expected_device"), [(1e6, "meta"), (1e5, "cpu")])
def test_images_that_exceed_gpu_memory_stay_on_the_host(
    case, cell_factory, free_bytes, expected_device, monkeypatch
):
    monkeypatch.setattr(device_module, "get_free_gpu_bytes", lambda _: free_bytes)
    with patch_cuda_graphs():
        context = cell_factory("meta").context
        if case in PRETEXT_SPECS:
            arrays = [context.build_task(0)[0].crops.images]
        else:
            arrays = [context.pretrainer.rotated_view.images, context.masks]
    assert {array.device.type for array in arrays} == {expected_device}


@pytest.mark.gpu
@pytest.mark.parametrize("case", ["moco_v2", "policies", "U-Net", "rotation"])
def test_images_in_host_memory_give_the_same_metrics(case, cell_factory, monkeypatch):
    device = initialize_device("cuda")
    expected, _ = evaluate_points(cell_factory(device), (0, 45))
    monkeypatch.setattr(device_module, "get_free_gpu_bytes", lambda _: 0)
    metrics, gap = evaluate_points(host_memory_cell := cell_factory(device), (0, 45))
    assert gap is None
    assert_close_metrics(metrics, expected)
    for name, part in host_memory_cell.cell.parts.items():
        assert evaluate_part(host_memory_cell.context, (0, 45, name), part).gap is None


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_real_graphs_equal_eager_steps(case, cell_factory, monkeypatch):
    device = initialize_device("cuda")
    replayed, gap = evaluate_points(cell_factory(device), (1, 10), (0, 45))
    monkeypatch.setattr(graphs, "_CudaGraphStep", lambda step: step)
    assert gap is None
    assert_close_metrics(replayed, evaluate_points(cell_factory(device), (0, 45))[0])


@pytest.mark.gpu
@pytest.mark.parametrize("encoder", ENCODERS)
def test_default_settings_match_the_unoptimized_float32_losses(encoder):
    """This test covers bfloat16, for which the encoder in CASES is too small."""
    settings = {
        "encoders": [get_random_weights_name(encoder)],
        "pretrain": {"epochs": 2, "batch_size": 32},
    }
    cell = get_first_cell("signatures", {"signatures": settings})
    dataset, device = generate_random_dataset(160, 32), initialize_device("cuda")

    def compute_losses():
        metrics, gap = evaluate_points(InProcessCell(cell, dataset, device), (0, 45))
        release_memory()
        assert gap is None
        return unpack_series(metrics["loss_by_step"])

    with disable_optimizations():
        expected = compute_losses()
    losses = compute_losses()
    assert losses[0] == pytest.approx(expected[0], rel=0.05)
    # In bfloat16 on a CPU, the loss decrease of a randomly initialized EfficientNet differs by 25%.
    assert losses[0] - losses.mean() == pytest.approx(expected[0] - expected.mean(), rel=0.5)
