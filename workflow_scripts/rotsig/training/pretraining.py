"""Repeated pretraining of one encoder from the same initial weights."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn

from rotsig.acceleration import capture_cuda_graph, optimize_model
from rotsig.errors import TrainingFailure
from rotsig.methods import METHODS
from rotsig.methods.pretraining_config import PretrainingConfig
from rotsig.models.batch_norm import freeze_batch_norm
from rotsig.models.encoders import get_feature_dim, load_encoder
from rotsig.models.model_spec import resolve_model_spec
from rotsig.profiling import UNLIMITED, StepBudget
from rotsig.settings.policies import AugmentationConfig
from rotsig.settings.shared import AUTO_STEP_COUNT, RotationConfig
from rotsig.training.batches import iterate_batches, sample_epoch_batches
from rotsig.training.encoder import Encoder, PretrainingSpec
from rotsig.training.optimizers import OPTIMIZERS, build_cosine_schedule, split_by_weight_decay
from rotsig.transforms.augmentation import AugmentedView
from rotsig.transforms.rotation import RotatedView


def select_adamw_learning_rate(encoder: nn.Module, method_name: str) -> float:
    """Return a peak learning rate that improves matching in tens of steps and keeps class accuracy.

    AdamW changes every weight by about the learning rate per step, so larger encoders lose their
    pretrained features sooner. docs/protocol.md has the measurements.
    """
    parameter_count = sum(parameter.numel() for parameter in encoder.parameters())
    is_small_with_batch_norm = parameter_count < 15e6 and any(
        isinstance(module, nn.BatchNorm2d) for module in encoder.modules()
    )
    return min(
        METHODS[method_name].max_auto_learning_rate,
        3e-4 if is_small_with_batch_norm else 1e-4 if parameter_count <= 50e6 else 2e-5,
    )


class Pretrainer:
    """A trainer that loads its model once, and resets it in place so that points are independent.

    `images` is (count, size, size, channels) uint8. Training runs on `device`, by default that of
    `images`. With `augment`, both views of a pair are random, and follow a spec's `policy`.
    `budget` limits the batch size, which is fixed for the model's lifetime.
    """

    def __init__(
        self,
        config: PretrainingConfig,
        rotation: RotationConfig,
        images: Tensor,
        weights_file: Path | None = None,
        augment: AugmentationConfig | None = None,
        device: torch.device | None = None,
        budget: StepBudget = UNLIMITED,
    ) -> None:
        self.config, self.device = config, device or images.device
        image_count, image_size, _, channels = images.shape
        self.model_spec = resolve_model_spec(config.weights, weights_file)
        normalization = self.model_spec.get_normalization(channels)
        self.upright_view = RotatedView(images, rotation, *normalization, self.device)
        self.rotated_view = RotatedView(images, rotation, *normalization, self.device)
        self.augmented_view = (
            AugmentedView(images, augment, *normalization, self.device) if augment else None
        )

        self.encoder = load_encoder(config.weights, image_size, channels, weights_file)
        example_input = torch.randn(2, channels, image_size, image_size)
        self.feature_dim = get_feature_dim(self.encoder, example_input)
        settings, schedule = config.contrastive, config.schedule
        self.learning_rate = settings.learning_rate or select_adamw_learning_rate(
            self.encoder, config.method
        )
        # LARS scales each update by the layer's full weight norm.
        keep_unused_weights = settings.optimizer == "lars"
        method_class, full_batch_size = (
            METHODS[config.method],
            min(schedule.batch_size, image_count),
        )
        self.optimized_model = optimize_model(
            self.encoder,
            example_input,
            self.device,
            schedule.precision,
            2 * full_batch_size,
            keep_unused_weights,
            fold_batch_norm=True,
            gradient_batch_size=method_class.gradient_view_count * full_batch_size,
            budget=budget,
        )
        self.encoder.train()
        if schedule.batch_norm == "frozen":
            freeze_batch_norm(self.encoder)
        self.initial_state = {
            name: tensor.clone() for name, tensor in self.encoder.state_dict().items()
        }

        self.batch_size = min(budget.limit_batch_size(schedule.batch_size), image_count)
        self.method = method_class(
            self.encoder, self.feature_dim, settings, self.batch_size, image_count
        )
        parameter_groups = split_by_weight_decay(
            self.method.network.parameters(), method_class.decays_norms_and_biases
        )
        self.optimizer = OPTIMIZERS[settings.optimizer](*parameter_groups, settings.weight_decay)
        self.step = capture_cuda_graph(self._train_step, images.device)
        self.current_encoder: Encoder | None = None

    def train_encoder(
        self, spec: PretrainingSpec, budget: StepBudget = UNLIMITED
    ) -> Encoder | TrainingFailure:
        """Pretrain from the starting weights. The encoder of the previous call becomes stale."""
        if self.current_encoder:
            self.current_encoder.is_stale = True
            self.current_encoder = None
        self.upright_view.set_angle(0, spec.pixel_filter)
        self.rotated_view.set_angle(spec.angle, spec.pixel_filter)
        if self.augmented_view:
            self.augmented_view.set_policy(spec.policy)
        self.encoder.load_state_dict(self.initial_state)
        losses = torch.zeros(0, 0)
        if spec.train_indices:
            losses = self._fit(torch.tensor(spec.train_indices), spec.seed, budget)
        if not losses.isfinite().all():
            return TrainingFailure("pretraining diverged")
        views = self.upright_view, self.rotated_view
        self.current_encoder = Encoder(
            spec, losses, self.learning_rate, self.optimized_model, views
        )
        return self.current_encoder

    def _fit(self, train_indices: Tensor, seed: int, budget: StepBudget) -> Tensor:
        """Train on the images at `train_indices`, and return the (epochs, steps) losses."""
        settings, schedule = self.config.contrastive, self.config.schedule
        rng = torch.Generator().manual_seed(seed)
        train_indices = train_indices.to(self.device)
        # One extra epoch of batches initializes the method's state, such as MoCo's queue.
        setup_batches = train_indices[
            sample_epoch_batches(len(train_indices), self.batch_size, rng)
        ]
        steps_per_epoch, batch_size = setup_batches.shape
        peak_rate = self.learning_rate * (batch_size / 256 if settings.optimizer == "lars" else 1)
        epochs = schedule.epochs or math.ceil(AUTO_STEP_COUNT / steps_per_epoch)
        learning_rates = build_cosine_schedule(
            peak_rate, epochs * steps_per_epoch, settings.warmup
        ).to(self.device)

        torch.manual_seed(seed)
        self.optimizer.reset_state()
        setup_views = (
            (*self._create_view_pair(indices), indices) for indices in budget.iterate(setup_batches)
        )
        self.method.reset_state(setup_views, len(train_indices))
        losses = torch.zeros_like(learning_rates)
        batches = iterate_batches(train_indices, self.batch_size, epochs, rng, budget)
        for step_index, indices in enumerate(batches):
            losses[step_index] = self.step(indices, learning_rates[step_index])
        return losses.view(epochs, -1).cpu()

    def _create_view_pair(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return two augmented views of the images, or else their upright and rotated views."""
        if self.augmented_view:
            return self.augmented_view(indices), self.augmented_view(indices)
        return self.upright_view(indices), self.rotated_view(indices)

    def _train_step(self, indices: Tensor, learning_rate: Tensor) -> Tensor:
        self.optimizer.learning_rate.copy_(learning_rate)
        loss = self.method.compute_loss(*self._create_view_pair(indices), indices)
        self.optimizer.backward_and_step(loss)
        return loss.detach()
