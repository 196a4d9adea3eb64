"""The evaluation context of a pretext cell: trunk training, caching and linear evaluation."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from rotsig.acceleration import load_array, release_memory, resolve_precision
from rotsig.data.preprocessed import PreprocessedDataset
from rotsig.data.splits import UNLABELED, sample_per_class
from rotsig.errors import DivergenceError, RotsigError, TrainingFailure
from rotsig.experiments.experiment import CellInputs
from rotsig.experiments.pretexts.features import compute_explained_variance, extract_trunk_features
from rotsig.experiments.pretexts.settings import (
    PCA_COMPONENT_COUNTS,
    PRETEXT_SPECS,
    SPLITTER,
    PretextTrialConfig,
)
from rotsig.experiments.pretexts.tasks import PretextTask, get_task_class
from rotsig.experiments.pretexts.trunk_trainer import TrunkTrainer, load_checkpoint, save_checkpoint
from rotsig.files import create_file_lock
from rotsig.models.resnet26 import build_resnet26
from rotsig.store.cells import Measurements
from rotsig.training.linear_classifier import LinearClassifier
from rotsig.transforms.crops import CroppedView

FEW_LABELS_FRACTION = 0.1  # of each class's training images, for the accuracy_few_labels metrics


class TrainedTrunk(NamedTuple):
    """A trunk's state dict and training metrics. The field names are the saved file's keys."""

    weights: dict[str, Tensor]
    metrics: dict[str, float]


class PretextContext:
    """The trainer and evaluator of one cell's trunks, which it caches in `model_directory`.

    Trunks are evaluated on the cell's partner dataset if it has one, and otherwise on the dataset
    that they were trained on.
    """

    def __init__(self, recipe: PretextTrialConfig, inputs: CellInputs) -> None:
        self.recipe = recipe
        self.device = inputs.device
        self.model_directory = inputs.model_directory
        self.pretraining_dataset = inputs.dataset
        self.evaluation_dataset = inputs.partner_dataset or inputs.dataset
        self.budget = inputs.budget
        self.precision = resolve_precision(self.device, recipe.training.precision)

    def evaluate_chance(self, seed: int) -> Measurements:
        """Return the task's chance-level score on the test split, and that split's image count."""
        task, (*_, test_indices) = self.build_task(seed)
        return {
            "pretext_chance": task.compute_chance_score(test_indices.to(self.device)),
            "test_images": len(test_indices),
        }

    def evaluate_linear_probe(self, trunk: TrainedTrunk, seed: int) -> Measurements:
        """Return the linear evaluation of the frozen `trunk`, and the metrics of its training.

        For each feature width, a probe is fitted to all training labels, to `FEW_LABELS_FRACTION`
        of them, and to shuffled labels. The features' explained variance is also reported.
        """
        dataset = self.evaluation_dataset
        labels = torch.from_numpy(dataset.labels).to(self.device)
        splits = self._split_dataset(dataset, seed)
        train_indices, validation_indices, test_indices = (
            _select_labeled_indices(dataset, indices) for indices in splits
        )
        few_label_indices = train_indices[
            sample_per_class(dataset.labels[train_indices], FEW_LABELS_FRACTION, seed)
        ]
        generator = torch.Generator().manual_seed(seed)
        permutation = torch.randperm(len(train_indices), generator=generator)
        shuffled_labels = labels[train_indices[permutation]]

        features_by_width = self.extract_features(trunk.weights)
        metrics: Measurements = dict(trunk.metrics)
        class_count = int(labels[train_indices].max()) + 1
        for width, features in features_by_width.items():
            validation_set = features[validation_indices], labels[validation_indices]
            test_set = features[test_indices], labels[test_indices]
            classifier = LinearClassifier(self.recipe.evaluation, width, class_count, self.device)
            fit_and_score = partial(classifier.fit_and_score, seed=seed, budget=self.budget)
            for name, indices in [
                ("accuracy", train_indices),
                ("accuracy_few_labels", few_label_indices),
            ]:
                _, metrics[f"{name}_{width}"] = fit_and_score(
                    (features[indices], labels[indices]), validation_set, test_set
                )
            shuffled_train_accuracy, shuffled_test_accuracy = fit_and_score(
                (features[train_indices], shuffled_labels), None, test_set
            )
            metrics |= {
                f"shuffled_train_accuracy_{width}": shuffled_train_accuracy,
                f"shuffled_test_accuracy_{width}": shuffled_test_accuracy,
            }
            # The explained variance needs no labels, so it includes the unlabeled images.
            train_variance = compute_explained_variance(features[splits[0]])
            metrics |= {
                f"variance_{count}_{width}": train_variance[:count][-1].item()
                for count in PCA_COMPONENT_COUNTS
            }
            validation_variance = compute_explained_variance(features[splits[1]])
            metrics[f"validation_variance_1_{width}"] = validation_variance[0].item()
        return metrics

    def train_trunk(self, seed: int) -> TrainedTrunk | TrainingFailure:
        """Train and save the trunk of `seed`, or load it if any cell has already saved it.

        Raises:
            RotsigError: before training, if too few images have labels for the evaluation.
        """
        for indices in self._split_dataset(self.evaluation_dataset, seed):
            _select_labeled_indices(self.evaluation_dataset, indices)
        if not PRETEXT_SPECS[self.recipe.training.task].score_type:
            # The seed determines an untrained trunk, so it is not saved.
            return TrainedTrunk(self.build_task(seed)[0].trunk.state_dict(), {})
        self.model_directory.mkdir(parents=True, exist_ok=True)
        trunk_path, checkpoint_path = (
            self.model_directory / f"seed-{seed}{suffix}.pt" for suffix in ("", "-progress")
        )
        with create_file_lock(trunk_path.with_suffix(".lock")):
            if not (saved_trunk := load_checkpoint(trunk_path)):
                try:
                    saved_trunk = self._fit_trunk(seed, checkpoint_path)._asdict()
                except DivergenceError as error:
                    return TrainingFailure(str(error))
                save_checkpoint(saved_trunk, trunk_path)
                release_memory()
            checkpoint_path.unlink(missing_ok=True)
            return TrainedTrunk(saved_trunk["weights"], saved_trunk["metrics"])

    def build_task(self, seed: int) -> tuple[PretextTask, list[Tensor]]:
        """Return a task initialized from `seed`, and its train, validation and test indices."""
        config, dataset = self.recipe.training, self.pretraining_dataset
        splits = self._split_dataset(dataset, seed)
        torch.manual_seed(seed)
        options = {name: getattr(config, name) for name in PRETEXT_SPECS[config.task].option_names}
        task = get_task_class(config.task)(
            self._build_crops(dataset), torch.from_numpy(dataset.labels), splits[0], **options
        )
        if config.task == "supervised":
            splits = [_select_labeled_indices(dataset, indices) for indices in splits]
        return task, splits

    def _fit_trunk(self, seed: int, checkpoint_path: Path) -> TrainedTrunk:
        """Train a trunk, resuming from `checkpoint_path` if possible, and test it on its task."""
        task, (train_indices, validation_indices, test_indices) = self.build_task(seed)
        trainer = TrunkTrainer(task, self.recipe.training, self.device, self.budget)
        epochs = trainer.fit(train_indices, validation_indices, seed, checkpoint_path, self.budget)
        metrics = {
            "pretext_score": trainer.compute_score(test_indices, seed, self.budget),
            "epochs": epochs,
        }
        return TrainedTrunk(trainer.trunk.get_reference_state_dict(), metrics)

    def extract_features(self, state_dict: dict[str, Tensor]) -> dict[int, Tensor]:
        """Return the evaluation dataset's features, by width, from the trunk in `state_dict`.

        Raises:
            DivergenceError: if the features are not finite, or are the same for every image.
        """
        crops = self._build_crops(self.evaluation_dataset)
        trunk_channels = self.pretraining_dataset.images.shape[3]
        trunk = build_resnet26(trunk_channels)
        trunk.load_state_dict(state_dict)
        if crops.channels != trunk_channels:
            # As for timm's encoders, use the first channels, and repeat them if there are too few.
            images = crops.images[..., torch.arange(trunk_channels) % crops.channels]
            crops = CroppedView(images, crops.crop_size, crops.random_flip, self.device)
        features_by_width = extract_trunk_features(trunk, crops, self.precision, self.budget)
        if not all(
            features.isfinite().all() and features.std(dim=0).any()
            for features in features_by_width.values()
        ):
            raise DivergenceError("the features collapsed or are not finite")
        return features_by_width

    def _build_crops(self, dataset: PreprocessedDataset) -> CroppedView:
        config, images = self.recipe.training, load_array(dataset.images, self.device)
        return CroppedView(images, config.image_size, config.flips, self.device)

    def _split_dataset(self, dataset: PreprocessedDataset, seed: int) -> list[Tensor]:
        """Return the train, validation and test indices of `dataset`."""
        return [torch.from_numpy(indices) for indices in SPLITTER(dataset, seed)]


def _select_labeled_indices(dataset: PreprocessedDataset, indices: Tensor) -> Tensor:
    """Return the `indices` whose images have labels. Raise RotsigError if fewer than 2 do."""
    labeled_indices = indices[torch.from_numpy(dataset.labels[indices] != UNLABELED)]
    if len(labeled_indices) < 2:
        raise RotsigError(
            f"pretexts: too few images have labels ({len(labeled_indices)} of {len(indices)} in "
            "one split; each split needs 2). Label more images, or increase pretexts.max_images."
        )
    return labeled_indices
