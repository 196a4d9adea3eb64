"""The context of one cell's evaluators: its data, trainer and caches. It imports torch lazily."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from rotsig.controls.base import get_pixel_filter, select_train_indices
from rotsig.data.preprocessed import PreprocessedDataset
from rotsig.data.splitters import Splitter
from rotsig.errors import DivergenceError, TrainingFailure
from rotsig.lazy import torch
from rotsig.methods.pretraining_config import PretrainedTrialConfig
from rotsig.profiling import UNLIMITED, StepBudget
from rotsig.settings.policies import NO_ROTATION, RotationPolicy
from rotsig.store.cells import EvaluationRequest
from rotsig.training.encoder import Encoder, PretrainingSpec, extract_features

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class DataSplit:
    """One seed's image indices. `validation` is None if the experiment holds none out."""

    seed: int
    train: Tensor
    validation: Tensor | None
    test: Tensor


@dataclass(frozen=True, eq=False)
class PairFeatures:
    """A (2 * images, width) `table`: the upright images' features, then the rotated images'."""

    table: Tensor

    def standardize(self, train_indices: Tensor) -> Tensor:
        """Return `table`, standardized with the statistics of both views of `train_indices`."""
        rotated_indices = train_indices + len(self.table) // 2
        return standardize_features(self.table, torch.cat([train_indices, rotated_indices]))


class EvaluationContext:
    """A cell's data, pretrainer and caches. Parts with the same encoder share it and its features.

    Only `train_encoder` and `train_and_extract_features` pretrain. An Evaluator names one of them
    as its `train`, and receives the result as an argument.
    """

    def __init__(
        self,
        recipe: PretrainedTrialConfig,
        data: PreprocessedDataset,
        splitter: Splitter,
        device: torch.device,
        weights_file: Path | None = None,
        budget: StepBudget = UNLIMITED,
    ) -> None:
        from rotsig.acceleration import load_array
        from rotsig.training.pretraining import Pretrainer

        self.recipe, self.data, self.budget = recipe, data, budget
        self.splitter = splitter
        images = load_array(data.images, device)
        augmentation = getattr(recipe, "augment", None)
        self.pretrainer = Pretrainer(
            recipe.pretraining, recipe.rotation, images, weights_file, augmentation, device, budget
        )
        self.precision = self.pretrainer.optimized_model.precision
        self.get_split = cache(self._create_split)
        self._create_cached = cache(lambda factory, *arguments: factory(*arguments))
        self._evaluate_cached = lru_cache(maxsize=8)(
            lambda evaluate, *arguments: evaluate(*arguments)
        )
        self._get_features = lru_cache(maxsize=3)(self._compute_features)
        self._failures: dict[PretrainingSpec, TrainingFailure] = {}
        self._initial_upright_features: Tensor | None = None

    def train_encoder(self, request: EvaluationRequest) -> Encoder | TrainingFailure:
        """Pretrain the encoder for `request`, unless it is loaded or is known to diverge."""
        return self._get_or_train_encoder(self._create_spec(request))

    def train_and_extract_features(
        self, request: EvaluationRequest
    ) -> PairFeatures | TrainingFailure:
        """Return the features of the encoder for `request`. Pretrain only on a cache miss."""
        return self._get_features(self._create_spec(request))

    def get_policy(self, request: EvaluationRequest) -> RotationPolicy:
        """Return the policy that `request.angle` encodes, or NO_ROTATION without augmentation."""
        return (
            RotationPolicy.from_column(request.angle)
            if self.pretrainer.augmented_view
            else NO_ROTATION
        )

    def get_or_create[*Arguments, T](
        self, factory: Callable[[*Arguments], T], *arguments: *Arguments
    ) -> T:
        """Return `factory(*arguments)`, cached so that all points of a job reuse its networks."""
        return self._create_cached(factory, *arguments)

    def evaluate_cached[*Arguments, T](
        self, evaluate: Callable[[*Arguments], T], *arguments: *Arguments
    ) -> T:
        """Return `evaluate(*arguments)`, from a cache of the most recent results."""
        return self._evaluate_cached(evaluate, *arguments)

    @cached_property
    def masks(self) -> Tensor:
        """The masks, on the device that holds the images."""
        return torch.from_numpy(self.data.masks).to(self.pretrainer.upright_view.images.device)

    def _create_split(self, seed: int) -> DataSplit:
        train, *validation, test = map(torch.from_numpy, self.splitter(self.data, seed))
        return DataSplit(seed, train, validation[0] if validation else None, test)

    def _create_spec(self, request: EvaluationRequest) -> PretrainingSpec:
        """Return the pretraining that `request` needs, with its part's control applied."""
        # Exclude test indices: the probe's label is the pretraining target.
        train_indices = select_train_indices(
            request.part.control, self.get_split(request.seed).train
        )
        if not len(train_indices):
            return PretrainingSpec(angle=request.angle)  # the same for every seed
        return PretrainingSpec(
            angle=request.angle,
            policy=self.get_policy(request),
            seed=request.seed,
            train_indices=tuple(train_indices.tolist()),
            pixel_filter=get_pixel_filter(request.part.control),
        )

    def _get_or_train_encoder(self, spec: PretrainingSpec) -> Encoder | TrainingFailure:
        """Train the encoder for `spec`, unless it is the current one or has already failed."""
        if spec in self._failures:
            return self._failures[spec]
        if (encoder := self.pretrainer.current_encoder) and encoder.spec == spec:
            return encoder
        result = self.pretrainer.train_encoder(spec, self.budget)
        if isinstance(result, TrainingFailure):
            self._failures[spec] = result
        return result

    def _compute_features(self, spec: PretrainingSpec) -> PairFeatures | TrainingFailure:
        """Extract the upright and rotated features of the encoder for `spec`."""
        encoder = self._get_or_train_encoder(spec)
        if isinstance(encoder, TrainingFailure):
            return encoder
        upright_view, rotated_view = encoder.get_views()
        # The starting encoder's upright features are the same at every angle.
        upright = None if spec.train_indices else self._initial_upright_features
        if upright is None:
            upright = extract_features(encoder, upright_view, self.budget)
        if not spec.train_indices:
            self._initial_upright_features = upright
        rotated = extract_features(encoder, rotated_view, self.budget)
        return PairFeatures(torch.cat([upright, rotated]))


def standardize_features(features: Tensor, train_indices: Tensor) -> Tensor:
    """Subtract the training rows' mean from `features`, and divide by their overall deviation.

    The standard deviation is one scalar for all columns. Raises DivergenceError if the features
    are not finite or have collapsed to one point.
    """
    mean = features[train_indices].mean(dim=0)
    std = (features[train_indices] - mean).std()
    if not (features.isfinite().all() and std.isfinite()):
        raise DivergenceError("the features are not finite")
    if std <= 1e-6 * mean.abs().mean():
        raise DivergenceError("the features collapsed to one point")
    return (features - mean) / std
