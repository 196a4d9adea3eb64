"""GPU memory estimates from fake tensors, activation checkpointing, and freeing of models."""

import gc
import weakref
from copy import deepcopy

import pytest
import torch
from torch import nn

from rotsig.acceleration import optimization, optimize_model
from rotsig.acceleration.cuda.memory import enable_activation_checkpointing, estimate_step_memory
from rotsig.commands.profile_cell import generate_random_dataset, profile_cell
from rotsig.config.loading import WORKFLOW_DIR, load_settings
from rotsig.config.schema import build_study_cells
from rotsig.config.yaml_loader import read_config
from rotsig.errors import RotsigError
from rotsig.experiments.pretexts import trunk_trainer
from rotsig.experiments.pretexts.settings import PRETEXT_SPECS
from rotsig.experiments.pretexts.tasks import get_task_class
from rotsig.methods import METHODS
from rotsig.models.batch_norm import split_batch_norm
from rotsig.models.encoders import load_encoder
from rotsig.models.model_spec import resolve_model_spec
from rotsig.models.resnet26 import build_resnet26
from rotsig.models.unet import build_unet
from rotsig.training import pretraining
from study_harness import TINY_ENCODER, InProcessCell, get_first_cell

CPU = torch.device("cpu")


def test_memory_estimate_scales_with_the_tensors_that_autograd_saves():
    model, saved_bytes = load_encoder("resnet18.random", 64, 3), {}

    def record_saved_tensor(tensor):
        saved_bytes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_saved_tensor, lambda tensor: tensor):
        features = model(torch.zeros(16, 3, 64, 64))
    weight_bytes = sum(parameter.nbytes for parameter in model.parameters())
    bytes_per_image = (sum(saved_bytes.values()) - weight_bytes) / len(features)
    small, large = (
        estimate_step_memory(model, torch.zeros(2, 3, 64, 64), batch_size, False)
        for batch_size in (1000, 2000)
    )
    assert 1.1 < (large.default_bytes - small.default_bytes) / 1000 / bytes_per_image < 1.5
    assert large.checkpointed_bytes < 0.8 * large.default_bytes


@pytest.mark.parametrize(
    "name", ["test_resnet", "test_vit", "test_efficientnet", "swin_tiny_patch4_window7_224"]
)
def test_checkpointing_preserves_gradients_and_batch_norm_statistics(name):
    reference, images = load_encoder(f"{name}.random", 32, 3).train(), torch.randn(8, 3, 32, 32)
    enable_activation_checkpointing(checkpointed := deepcopy(reference))
    calls_by_model = []
    for model in (reference, checkpointed):
        split_batch_norm(model, 2)
        calls_by_model.append(calls := [])
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.register_forward_pre_hook(lambda *_, calls=calls: calls.append(1))
        torch.manual_seed(0)  # Swin uses stochastic depth
        model(images).square().sum().backward()
    assert len(calls_by_model[1]) > 1.4 * len(calls_by_model[0])
    actual, expected = (
        [model.state_dict(), [parameter.grad for parameter in model.parameters()]]
        for model in (checkpointed, reference)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_low_memory_enables_checkpointing_and_insufficient_memory_raises(monkeypatch):
    def optimize_with_free_memory(available_bytes):
        monkeypatch.setattr(optimization, "get_free_gpu_bytes", lambda _: available_bytes)
        return optimize_model(
            load_encoder(TINY_ENCODER, 32, 3), torch.zeros(2, 3, 32, 32), CPU, "float32", 10_000
        )

    assert "_CheckpointedBlock" not in str(
        type(optimize_with_free_memory(1e12).model.layer1[0]).__bases__
    )
    estimate = estimate_step_memory(
        load_encoder(TINY_ENCODER, 32, 3), torch.zeros(2, 3, 32, 32), 10_000, False
    )
    assert "_CheckpointedBlock" in str(
        type(optimize_with_free_memory(1.1 * estimate.default_bytes).model.layer1[0]).__bases__
    )
    with pytest.raises(RotsigError, match=r"needs about [\d.]+ GB .* this job has 0.1 GB"):
        optimize_with_free_memory(1e8)


def iterate_networks(cell):
    """Yield (model factory, image size, batch size) for each network that `cell` trains."""
    if cell.experiment == "pretexts" and PRETEXT_SPECS[cell.method].score_type:
        training = cell.recipe.training
        # Jigsaw's tiles are small, so they count as one view.
        view_count = get_task_class(cell.method).VIEWS_PER_IMAGE if cell.method != "jigsaw" else 1
        yield lambda: build_resnet26(3), training.image_size, view_count * training.batch_size
    elif cell.weights:
        config, image_size = cell.recipe.pretraining, cell.preprocessing.image_size
        model_spec = resolve_model_spec(cell.weights)
        batch_size = METHODS[config.method].gradient_view_count * config.schedule.batch_size
        yield lambda: model_spec.build_model(image_size, 3), image_size, batch_size
        if cell.experiment == "segmentation":
            batch_size = cell.recipe.finetune.batch_size
            yield lambda: build_unet(model_spec, image_size, 3), image_size, batch_size


@pytest.mark.parametrize("preset", ["paper", "pretexts"])
def test_every_job_of_the_large_presets_fits_a_16_gb_gpu(preset):
    """presets/overnight.yaml is omitted: it has the paper's models, on smaller images."""
    cells = build_study_cells(load_settings(read_config(WORKFLOW_DIR / f"presets/{preset}.yaml")))
    # MoCo is omitted, because its step needs half of SimCLR's memory.
    distinct_cells = {
        (cell.experiment, cell.encoder, cell.method): cell
        for cell in cells
        if cell.method != "moco_v2"
    }
    for cell in distinct_cells.values():
        available_bytes = (
            15e9 - 1e9 - (cell.preprocessing.max_images or 0) * 3 * cell.preprocessing.image_size**2
        )
        for build_model, image_size, batch_size in iterate_networks(cell):
            with torch.device("meta"):
                model = build_model()
            uses_bfloat16 = (
                cell.experiment != "pretexts" or cell.recipe.training.precision != "float32"
            )
            estimate = estimate_step_memory(
                model.to_empty(device="cpu"),
                torch.zeros(2, 3, image_size, image_size),
                batch_size,
                uses_bfloat16,
            )
            available_bytes -= (
                estimate.default_bytes
                if estimate.default_bytes <= 0.6 * available_bytes
                else estimate.checkpointed_bytes
            )
            assert available_bytes > 0, (cell.key, estimate)


@pytest.fixture
def disabled_gc():
    """Disable the cyclic garbage collector, so that a test cannot depend on when it runs."""
    gc.disable()
    yield
    gc.enable()


def track_instances(monkeypatch, instance_type):
    """Return a list that receives a weak reference to each new instance of `instance_type`."""
    references, original_init = [], instance_type.__init__
    monkeypatch.setattr(
        instance_type,
        "__init__",
        lambda *arguments: (
            references.append(weakref.ref(arguments[0])) or original_init(*arguments)
        ),
    )
    return references


@pytest.mark.usefixtures("disabled_gc")
def test_profiling_run_frees_its_model(monkeypatch):
    references = track_instances(monkeypatch, pretraining.Pretrainer)
    cost = profile_cell(
        get_first_cell("signatures", {"signatures": {"encoders": [TINY_ENCODER]}}),
        {"main": None},
        40,
        CPU,
    )
    assert [reference() for reference in references] == [None]
    assert cost.gpu_bytes[0] > cost.gpu_bytes[1] > 0


@pytest.mark.usefixtures("disabled_gc")
def test_pretext_trainer_is_freed_before_feature_extraction(monkeypatch, tmp_path):
    references = track_instances(monkeypatch, trunk_trainer.TrunkTrainer)
    pretext_settings = {"datasets": ["digits"], "epochs": 1}
    cell = get_first_cell(
        "pretexts", {"pretexts": pretext_settings | {"tasks": ["supervised"], "image_size": 32}}
    )
    context = InProcessCell(cell, generate_random_dataset(12, 36), model_directory=tmp_path).context
    context.train_trunk(0)
    assert [reference() for reference in references] == [None]
