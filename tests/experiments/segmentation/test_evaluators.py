"""The Dice, U-Net and saliency evaluators of a segmentation cell, run in process."""

import dataclasses

import numpy as np
import pytest
import segmentation_models_pytorch as smp
import torch
from hypothesis import given
from hypothesis import strategies as st

from rotsig.acceleration import precision
from rotsig.commands.profile_cell import generate_random_dataset
from rotsig.data.catalog.builtin import BUILTIN_DATASETS
from rotsig.data.items import DatasetIndex
from rotsig.data.preprocessed import PreprocessingConfig, load_preprocessed_dataset
from rotsig.data.preprocessing.writer import preprocess_dataset
from rotsig.evaluation import saliency
from rotsig.evaluation.mean_mask import MEAN_MASK_EVALUATOR, compute_mean_dice, select_top_fraction
from rotsig.evaluation.saliency import SALIENCY_EVALUATOR, compute_saliency_maps
from rotsig.evaluation.unet import UNET_EVALUATOR, get_unet_trainer
from rotsig.models.encoders import load_encoder
from rotsig.models.unet import build_unet, load_backbone
from rotsig.training.segmentation import compute_soft_dice_loss
from study_harness import TINY_ENCODER, InProcessCell, get_first_cell


@pytest.fixture(scope="module")
def blob_dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("blobs")
    preprocess_dataset(
        DatasetIndex(BUILTIN_DATASETS["generated-blobs"]()),
        PreprocessingConfig(image_size=32, max_images=40),
        directory,
    )
    return load_preprocessed_dataset(directory)


def create_cell_runner(dataset, encoder=TINY_ENCODER, **finetune):
    """Return a small in-process segmentation cell; `finetune` overrides its U-Net settings."""
    section = {"encoders": [encoder], "pretrain": {"epochs": 1, "batch_size": 14}}
    section["pretrain"]["precision"] = "float32"
    section |= {"finetune": {"epochs": 2, "batch_size": 7} | finetune, "saliency": {"samples": 2}}
    return InProcessCell(get_first_cell("segmentation", {"segmentation": section}), dataset)


def test_dice_equals_precomputed_values():
    targets = torch.tensor([[1, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]])
    predictions = torch.tensor([[0, 1, 1, 1], [1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1]])
    targets, predictions = targets.bool()[:, None], predictions.bool()[:, None]
    per_image_dice = [
        compute_mean_dice(prediction[None], target[None])
        for prediction, target in zip(predictions, targets, strict=True)
    ]
    assert per_image_dice == [0.4, 1, 1, 0]
    assert compute_mean_dice(predictions, targets) == 0.6
    assert compute_soft_dice_loss(
        100 * (predictions[:1].float() - 0.5), targets[:1]
    ) == pytest.approx(1 - 3 / 6)


@given(st.integers(0, 16))
def test_select_top_fraction_keeps_the_largest_values(pixel_count):
    maps = torch.randperm(16).view(1, 4, 4)
    assert torch.equal(select_top_fraction(maps, pixel_count / 16), maps >= 16 - pixel_count)


def test_dice_on_the_test_split_is_independent_of_the_batch_size(blob_dataset):
    cell_runner = create_cell_runner(blob_dataset)
    score = cell_runner.evaluate(UNET_EVALUATOR, 0, 0, "baselines")["dice"]
    trainer, test_indices = (
        get_unet_trainer(cell_runner.context),
        cell_runner.context.get_split(0).test,
    )
    trainer.settings = trainer.settings.model_copy(update={"batch_size": 3})
    assert compute_mean_dice(
        trainer.predict_logits(trainer.upright_view, test_indices) > 0,
        cell_runner.context.masks[test_indices],
    ) == pytest.approx(score, abs=1e-3)


def test_finetuned_unet_outperforms_the_mean_mask(blob_dataset):
    cell_runner = create_cell_runner(blob_dataset, epochs=12, learning_rate=0.003)
    unet_metrics, baseline_metrics = (
        cell_runner.evaluate(evaluator, 0, 0, "baselines")
        for evaluator in (UNET_EVALUATOR, MEAN_MASK_EVALUATOR)
    )
    assert unet_metrics["dice"] > baseline_metrics["dice_mean_mask"] + 0.15


def test_unet_backbone_is_initialized_from_the_encoder_of_each_angle(blob_dataset, monkeypatch):
    cell_runner, initial_features = create_cell_runner(blob_dataset, "resnet18.random"), []
    batch = cell_runner.context.pretrainer.upright_view(torch.arange(4))

    def assert_backbone_matches_encoder(*_):
        unet = get_unet_trainer(cell_runner.context).unet.eval()
        encoder = cell_runner.context.pretrainer.encoder.eval()
        initial_features.append(unet.encoder(batch)[-1].mean(dim=(2, 3)))
        torch.testing.assert_close(initial_features[-1], encoder(batch))
        encoder.train()

    monkeypatch.setattr(
        get_unet_trainer(cell_runner.context), "fit", assert_backbone_matches_encoder
    )
    for angle, part in [(30, "main"), (90, "main"), (0, "baselines")]:
        cell_runner.evaluate(UNET_EVALUATOR, 0, angle, part)
    assert torch.pdist(torch.stack(initial_features).flatten(1)).min() > 0.01


def test_training_early_stopping_and_thresholds_ignore_test_images(blob_dataset):
    cell_runner = create_cell_runner(blob_dataset)
    test_indices = cell_runner.context.get_split(0).test
    images, masks = blob_dataset.images.copy(), blob_dataset.masks.copy()
    images[test_indices], masks[test_indices] = 255 - images[test_indices], True
    modified_runner = create_cell_runner(
        dataclasses.replace(blob_dataset, images=images, masks=masks)
    )
    scores = [
        runner.evaluate(UNET_EVALUATOR, 0, 45, "main")
        | runner.evaluate(SALIENCY_EVALUATOR, 0, 45, "main")
        for runner in (cell_runner, modified_runner)
    ]
    torch.testing.assert_close(
        *(
            get_unet_trainer(runner.context).unet.state_dict()
            for runner in (cell_runner, modified_runner)
        ),
        rtol=0,
        atol=0,
    )
    # With all-True target masks, Dice is a function of the thresholded area fraction alone.
    area_fraction = blob_dataset.masks[cell_runner.context.get_split(0).train].mean()
    assert scores[1]["saliency_dice"] == pytest.approx(
        2 * area_fraction / (1 + area_fraction), abs=2e-3
    )


def test_early_stopping_restores_the_best_epoch(blob_dataset, monkeypatch):
    cell_runner, head_weights_by_epoch = create_cell_runner(blob_dataset, epochs=9, patience=2), []
    trainer, split = get_unet_trainer(cell_runner.context), cell_runner.context.get_split(0)
    targets = cell_runner.context.masks[split.validation].float() - 0.5

    def predict_scripted_logits(*_):
        """Record the head's weights, and return logits with a local loss minimum at epoch 2."""
        head_weights_by_epoch.append(trainer.unet.segmentation_head[0].weight.clone())
        return targets * [1, 3, 2, 1, 9][len(head_weights_by_epoch) - 1]

    monkeypatch.setattr(trainer, "predict_logits", predict_scripted_logits)
    trainer.fit(split.train, split.validation, 0)
    assert len(head_weights_by_epoch) == 4
    assert torch.equal(trainer.unet.segmentation_head[0].weight, head_weights_by_epoch[1])


def test_saliency_is_not_zero_at_angle_0_and_changes_with_the_weights(blob_dataset):
    cell_runner = create_cell_runner(blob_dataset)
    encoder = cell_runner.context.train_encoder(cell_runner.make_request(0, 0, "start"))
    arguments = encoder, cell_runner.context.get_split(0), cell_runner.cell.recipe.saliency
    before = saliency.compute_saliency_maps(*arguments)
    assert torch.equal(before, saliency.compute_saliency_maps(*arguments))
    for weight in cell_runner.context.pretrainer.encoder.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    after = saliency.compute_saliency_maps(*arguments)
    assert (before > 0).all()
    assert (
        compute_mean_dice(select_top_fraction(before, 0.2), select_top_fraction(after, 0.2)) < 0.8
    )


@pytest.mark.parametrize(
    ("architecture", "channel_count", "image_size"),
    [
        ("resnet50", 4, 32),
        ("convnext_tiny", 1, 48),
        ("test_vit", 4, 48),
        ("efficientnet_b0", 3, 32),
        ("swin_tiny_patch4_window7_224", 3, 64),
    ],
)
def test_gradients_reach_four_skip_connections_for_each_architecture(
    architecture, channel_count, image_size
):
    unet = build_unet(architecture, image_size, channel_count).eval()
    encoder = load_encoder(f"{architecture}.random", image_size, channel_count)
    load_backbone(unet, encoder.state_dict())
    assert torch.equal(next(unet.encoder.model.parameters()), next(encoder.parameters()))
    maps = [
        feature_map.detach().requires_grad_()
        for feature_map in unet.encoder(torch.randn(2, channel_count, image_size, image_size))
    ]
    logits = unet.segmentation_head(unet.decoder(maps))
    assert logits.shape == (2, 1, image_size, image_size)
    assert all(gradient.any() for gradient in torch.autograd.grad(logits.sum(), maps[2:]))
    assert len({feature_map.shape[2] for feature_map in maps[2:]}) == 4


def test_reference_state_dict_gives_the_same_logits_in_smp_unet(blob_dataset):
    cell_runner = create_cell_runner(blob_dataset, "resnet18.random", epochs=1)
    cell_runner.evaluate(UNET_EVALUATOR, 0, 45, "main")
    reference_unet = smp.Unet("tu-resnet18", encoder_weights=None).eval()
    reference_unet.load_state_dict(
        get_unet_trainer(cell_runner.context).optimized_model.get_reference_state_dict()
    )
    view, indices = cell_runner.context.pretrainer.upright_view, torch.arange(4)
    expected = get_unet_trainer(cell_runner.context).predict_logits(view, indices)
    np.testing.assert_allclose(reference_unet(view(indices))[:, 0].detach(), expected, atol=1e-3)


def test_losses_and_saliency_keep_float32_resolution_under_bfloat16(monkeypatch):
    monkeypatch.setattr(precision, "has_native_bfloat16", lambda: True)
    section = {"encoders": [TINY_ENCODER], "pretrain": {"epochs": 1, "precision": "bfloat16"}}
    cell_runner = InProcessCell(
        get_first_cell("segmentation", {"segmentation": section}), generate_random_dataset(20, 32)
    )
    encoder = cell_runner.context.train_encoder(cell_runner.make_request(0, 45))
    assert cell_runner.context.precision == "bfloat16"
    assert (encoder.losses != encoder.losses.bfloat16()).all()
    test_maps = compute_saliency_maps(
        encoder, cell_runner.context.get_split(0), cell_runner.cell.recipe.saliency
    )
    assert len(test_maps.unique()) > 0.9 * test_maps.numel()
