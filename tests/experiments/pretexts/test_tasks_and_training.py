"""Pretext tasks, trunk training and feature extraction, tested in process."""

from contextlib import nullcontext
from copy import deepcopy

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from rotsig.acceleration import disable_optimizations
from rotsig.data.catalog.builtin import BUILTIN_DATASETS
from rotsig.data.items import DatasetIndex
from rotsig.data.preprocessed import load_preprocessed_dataset
from rotsig.data.preprocessing.writer import preprocess_dataset
from rotsig.experiments.experiment import CellInputs
from rotsig.experiments.pretexts import trunk_trainer
from rotsig.experiments.pretexts.context import PretextContext
from rotsig.experiments.pretexts.features import compute_explained_variance, extract_trunk_features
from rotsig.experiments.pretexts.jigsaw import select_distant_permutations
from rotsig.experiments.pretexts.settings import PRETEXT_SPECS
from rotsig.experiments.pretexts.tasks import get_task_class
from rotsig.experiments.pretexts.trunk_trainer import TrunkTrainer
from rotsig.models.resnet26 import build_generator, build_resnet26
from rotsig.training.optimizers import compute_step_decay_rate
from rotsig.transforms.crops import CroppedView
from study_harness import get_first_cell, write_zeros

CPU = torch.device("cpu")


def build_cell(task_name, **overrides):
    """Return a small cell of `task_name`, with `overrides` applied to the pretexts section."""
    settings = {"datasets": ["digits"], "tasks": [task_name], "image_size": 32, "max_images": 40}
    settings |= {"batch_size": 8, "epochs": 3, "evaluation": {"epochs": 5}}
    return get_first_cell("pretexts", {"pretexts": settings | overrides})


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """A preprocessed dataset of 40 handwritten fours and sevens."""
    sevens_and_fours = [item for item in BUILTIN_DATASETS["digits"]() if item.label in "47"]
    directory = tmp_path_factory.mktemp("digits")
    preprocess_dataset(
        DatasetIndex(sevens_and_fours), build_cell("random").preprocessing, directory
    )
    return load_preprocessed_dataset(directory)


def build_task(task_name, dataset, train_count=16, **options):
    """Return a task with seed 0 whose training images are the first `train_count` of `dataset`."""
    torch.manual_seed(0)
    crops = CroppedView(torch.from_numpy(dataset.images), 32, random_flip=False)
    return get_task_class(task_name)(
        crops, torch.from_numpy(dataset.labels), torch.arange(train_count), **options
    )


def test_generator_layer_shapes_match_table_s1():
    activations, layers = torch.zeros(2, 256), []
    for layer in build_generator(3, 64):
        activations = layer(activations)
        layers.append((type(layer).__name__, tuple(activations.shape[1:])))
    hidden_shapes = [(512, 4, 4), (256, 8, 8), (128, 16, 16), (64, 32, 32)]
    expected = [
        (layer_type, shape)
        for shape in hidden_shapes
        for layer_type in ("ConvTranspose2d", "BatchNorm2d", "ReLU")
    ]
    assert layers[1:] == [*expected, ("ConvTranspose2d", (3, 64, 64)), ("Tanh", (3, 64, 64))]


def test_trunk_has_25_convolutions_and_about_5_8_million_parameters():
    trunk = build_resnet26(3)
    parameter_count = sum(parameter.numel() for parameter in trunk.parameters())
    assert parameter_count == pytest.approx(5.8e6, rel=0.01)
    assert sum(isinstance(layer, torch.nn.Conv2d) for layer in trunk.modules()) == 25
    assert trunk(torch.zeros(2, 3, 64, 64)).shape == (2, 256, 8, 8)


def test_learning_rate_milestones_are_80_and_100_of_120_epochs_and_scale_with_epoch_count():
    rates = [compute_step_decay_rate(1, epoch, 120) for epoch in (79, 80, 99, 100)]
    assert rates == pytest.approx([1, 0.1, 0.1, 0.01])
    rates = [compute_step_decay_rate(1, epoch, 6) for epoch in range(6)]
    assert rates == pytest.approx([1, 1, 1, 1, 0.1, 0.01])


@pytest.mark.parametrize(
    ("task_name", "epochs"),
    [("rotation", 10), ("instance", 12), ("autoencoder", 5), ("supervised", 8)],
)
def test_training_score_improves_on_real_digits(task_name, epochs, digits):
    task = build_task(task_name, digits)
    settings = build_cell(task_name, epochs=99, learning_rate=0.01).recipe.training
    trainer = TrunkTrainer(task, settings, CPU)
    scores = [trainer.train_epoch(torch.arange(16), 0, epoch) for epoch in range(epochs)]
    assert (
        scores[-1] > 0.8
        if PRETEXT_SPECS[task_name].score_type == "accuracy"
        else scores[-1] < 0.7 * scores[0]
    )


def test_jigsaw_generalizes_to_held_out_digits(digits):
    settings = build_cell("jigsaw", epochs=99, learning_rate=0.003).recipe.training
    trainer = TrunkTrainer(build_task("jigsaw", digits, permutations=4), settings, CPU)
    for epoch in range(10):
        trainer.train_epoch(torch.arange(32), 0, epoch)
    assert trainer.compute_score(torch.arange(32, 40).repeat(4), 0) > 0.6


def test_permutation_count_changes_only_jigsaw_settings():
    for task_name in PRETEXT_SPECS:
        is_unchanged = (
            build_cell(task_name, permutations=24).settings == build_cell(task_name).settings
        )
        assert is_unchanged == (task_name != "jigsaw")


def test_rotation_labels_match_their_inputs(digits):
    images = torch.randn(3, 3, 32, 32)
    rotated, labels = build_task("rotation", digits).build_puzzles(images)
    assert labels.bincount().tolist() == [3] * 4
    for index, (image, label) in enumerate(zip(rotated, labels, strict=True)):
        assert torch.equal(image.rot90(-int(label), (1, 2)), images[index % 3])


def test_jigsaw_labels_match_their_inputs(digits):
    # Each grid cell has its own gradient direction, which offsets and standardization preserve.
    y, x = torch.meshgrid(torch.arange(64), torch.arange(64), indexing="ij")
    direction = torch.deg2rad(40.0 * (y // 21 * 3 + x // 21))
    images = (y * direction.sin() + x * direction.cos()).expand(5, 3, 64, 64)
    tiles, labels = build_task("jigsaw", digits).build_puzzles(images)
    assert tiles.shape == (45, 3, 18, 18)
    y_gradient, x_gradient = (tiles[:, 0].diff(dim=axis).mean(dim=(1, 2)) for axis in (1, 2))
    cell_indices = (torch.rad2deg(torch.atan2(y_gradient, x_gradient)) / 40).round().long() % 9
    assert torch.equal(cell_indices.view(5, 9), select_distant_permutations(2000)[labels])


def test_permutations_have_a_pairwise_hamming_distance_of_at_least_4():
    tile_orders = select_distant_permutations(2000)
    assert torch.equal(tile_orders.sort(dim=1).values, torch.arange(9).expand(2000, 9))
    assert torch.pdist(tile_orders.float(), p=0).min() >= 4


@pytest.mark.parametrize("random_flip", [True, False])
def test_crops_are_windows_of_the_source_image(random_flip):
    torch.manual_seed(0)
    images = torch.randint(256, (1, 36, 36, 3), dtype=torch.uint8)
    scaled_image = images.permute(0, 3, 1, 2)[0] / 127.5 - 1
    windows = scaled_image.unfold(1, 32, 1).unfold(2, 32, 1).flatten(1, 2).transpose(0, 1)
    candidates = torch.cat([windows, windows.flip(3)]).flatten(1)
    crops = CroppedView(images, 32, random_flip)
    samples = crops(torch.zeros(600, dtype=torch.long), augment=True).flatten(1)
    assert len({*map(tuple, samples[:, :40].tolist())}) == (50 if random_flip else 25)
    assert {*map(tuple, samples[:, :40].tolist())} <= {*map(tuple, candidates[:, :40].tolist())}
    assert torch.equal(crops(torch.tensor([0]), augment=False)[0], windows[12])


def test_extracted_features_equal_trunk_outputs_in_eval_mode(digits):
    task = build_task("supervised", digits)
    for layer in task.trunk.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.running_mean.uniform_(-0.1, 0.1)
    features = extract_trunk_features(deepcopy(task.trunk), task.crops, "float32")
    feature_maps = task.trunk.eval()(task.crops(torch.arange(40), augment=False))
    torch.testing.assert_close(features[4096], feature_maps.flatten(1), rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(features[256], feature_maps.mean(dim=(2, 3)), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("shape", [(50, 8), (8, 50)])
def test_explained_variance_matches_scikit_learn_pca(shape):
    features = np.random.default_rng(0).normal(3, np.arange(1, shape[1] + 1), shape)
    expected = PCA().fit(features).explained_variance_ratio_.cumsum()
    np.testing.assert_allclose(compute_explained_variance(torch.from_numpy(features)), expected)


@pytest.mark.parametrize("resume_unoptimized", [False, True])
def test_interrupted_training_resumes_to_the_same_result(
    digits, tmp_path, monkeypatch, resume_unoptimized
):
    """`resume_unoptimized` simulates resuming on a GPU, which uses torch's own layers."""
    recipe = build_cell("instance", precision="float32", learning_rate=0.01).recipe
    started_epochs = []

    def train_and_evaluate(directory_name):
        context = PretextContext(
            recipe, CellInputs(digits, CPU, model_directory=tmp_path / directory_name)
        )
        return context.evaluate_linear_probe(context.train_trunk(0), 0)

    expected = train_and_evaluate("uninterrupted")
    original_train_epoch = TrunkTrainer.train_epoch

    def train_epoch_and_interrupt_once(trainer, train_indices, seed, epoch_index, budget):
        started_epochs.append(epoch_index)
        score = original_train_epoch(trainer, train_indices, seed, epoch_index, budget)
        if started_epochs == [0, 1]:
            raise KeyboardInterrupt
        return score

    monkeypatch.setattr(TrunkTrainer, "train_epoch", train_epoch_and_interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        train_and_evaluate("interrupted")
    with disable_optimizations() if resume_unoptimized else nullcontext():
        resumed = train_and_evaluate("interrupted")
    assert resumed["pretext_score"] == pytest.approx(expected["pretext_score"], rel=0.002)
    assert (resumed == expected) != resume_unoptimized
    assert started_epochs == [0, 1, 1, 2]


@pytest.mark.parametrize(
    ("stop_at", "expected_epoch_count", "expected_best_epoch"), [(0.98, 3, 1), (None, 5, 3)]
)
def test_fit_stops_early_at_the_threshold_and_restores_the_best_epoch(
    stop_at, expected_epoch_count, expected_best_epoch, digits, tmp_path, monkeypatch
):
    settings = build_cell("rotation", epochs=5).recipe.training.model_copy(
        update={"stop_at": stop_at}
    )
    trainer = TrunkTrainer(task := build_task("rotation", digits), settings, CPU)

    def fake_train_epoch(train_indices, seed, epoch_index, budget):
        task.head.bias.data.fill_(epoch_index)  # The bias records which epoch the weights are from.
        return [0.5, 0.97, 0.98, 1, 1][epoch_index]

    monkeypatch.setattr(trunk_trainer, "save_checkpoint", lambda *_: None)
    monkeypatch.setattr(trainer, "train_epoch", fake_train_epoch)
    monkeypatch.setattr(
        trainer,
        "compute_score",
        lambda *_: [0.3, 0.6, 0.5, 0.7, 0.1][int(task.head.bias[0].item())],
    )
    assert trainer.fit(None, None, 0, tmp_path / "missing.pt") == expected_epoch_count
    assert task.head.bias[0] == expected_best_epoch


@pytest.mark.parametrize("task_name", ["rotation", "supervised", "instance", "autoencoder"])
def test_chance_score_equals_the_score_of_a_constant_network(task_name, digits):
    task, indices = build_task(task_name, digits), torch.arange(40)
    task.encode_images = lambda images: torch.ones(len(images), 256)
    if task_name == "autoencoder":
        task.head.forward = lambda features: (
            task.crops(indices, False).mean(0).expand(len(features), -1, -1, -1)
        )
    score = task.eval()(indices)[1].item()
    assert score == pytest.approx(task.compute_chance_score(indices), rel=1e-4)


def test_corrupt_checkpoint_loads_as_none(tmp_path):
    trunk_trainer.save_checkpoint({"weights": torch.ones(9000)}, path := tmp_path / "trunk.pt")
    assert trunk_trainer.load_checkpoint(path)["weights"].sum() == 9000
    write_zeros(path, 9000)
    assert trunk_trainer.load_checkpoint(path) is None
