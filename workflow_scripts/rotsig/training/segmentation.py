"""Fine-tuning a U-Net."""

import math
from collections.abc import Mapping
from copy import deepcopy

import torch
from torch import Tensor

from rotsig.acceleration import capture_cuda_graph, optimize_model
from rotsig.errors import DivergenceError
from rotsig.models.eval_mode import use_eval_mode
from rotsig.models.model_spec import ModelSpec
from rotsig.models.unet import build_unet, load_backbone
from rotsig.profiling import UNLIMITED, StepBudget
from rotsig.settings.shared import FinetuneConfig, Precision, UnetOptimizerConfig
from rotsig.training.batches import iterate_batches
from rotsig.training.optimizers import FusedAdam
from rotsig.transforms.indexing import select_rows
from rotsig.transforms.rotation import RotatedView


def compute_soft_dice_loss(logits: Tensor, target_masks: Tensor) -> Tensor:
    """Return 1 minus the mean soft Dice of (batch, height, width) `logits`, smoothed by 1."""
    probabilities = logits.sigmoid()
    intersection = (probabilities * target_masks).sum(dim=(1, 2))
    dice = (2 * intersection + 1) / (
        probabilities.sum(dim=(1, 2)) + target_masks.sum(dim=(1, 2)) + 1
    )
    return 1 - dice.mean()


class UnetTrainer:
    """A trainer that reuses one U-Net across runs. `masks` has one per image of `upright_view`."""

    def __init__(
        self,
        model_spec: ModelSpec,
        settings: UnetOptimizerConfig,
        precision: Precision,
        upright_view: RotatedView,
        masks: Tensor,
        budget: StepBudget = UNLIMITED,
    ) -> None:
        self.settings, self.upright_view, self.masks = settings, upright_view, masks
        self.device = upright_view.device
        image_size, channels = upright_view.image_size, upright_view.images.shape[3]
        self.initial_unet = build_unet(model_spec, image_size, channels)
        self.unet = deepcopy(self.initial_unet).train()
        example_input = torch.zeros(2, channels, image_size, image_size)
        self.optimized_model = optimize_model(
            self.unet, example_input, self.device, precision, settings.batch_size, budget=budget
        )
        backbone_parameters = set(self.unet.encoder.model.parameters())
        learning_rates = {True: settings.encoder_learning_rate, False: settings.learning_rate}
        self.optimizer = FusedAdam(
            [
                (learning_rates[parameter in backbone_parameters], parameter)
                for parameter in self.unet.parameters()
            ]
        )
        self.step = capture_cuda_graph(self._train_step, masks.device)

    def reset_state(self, encoder_weights: Mapping[str, Tensor], seed: int) -> None:
        """Load `encoder_weights`, reinitialize the decoder from `seed`, and reset the optimizer."""
        torch.manual_seed(seed)
        self.initial_unet.initialize()
        load_backbone(self.initial_unet, encoder_weights)
        self.optimized_model.load_reference_state_dict(self.initial_unet.state_dict())
        self.optimizer.reset_state()

    def fit(
        self,
        train_indices: Tensor,
        validation_indices: Tensor,
        seed: int,
        budget: StepBudget = UNLIMITED,
    ) -> None:
        """Train with early stopping, and restore the weights with the lowest validation loss."""
        assert isinstance(self.settings, FinetuneConfig)
        settings, rng = self.settings, torch.Generator().manual_seed(seed)
        train_indices = train_indices.to(self.device)
        batch_size = budget.limit_batch_size(settings.batch_size)
        best_loss, best_state, epochs_since_best = math.inf, None, 0

        def should_stop() -> bool:
            return epochs_since_best >= settings.patience

        for _ in budget.iterate(range(settings.epochs), until=should_stop):
            for indices in iterate_batches(train_indices, batch_size, 1, rng, budget):
                self.step(indices)
            logits = self.predict_logits(self.upright_view, validation_indices, budget)
            loss = compute_soft_dice_loss(logits, self.masks[validation_indices]).item()
            if not math.isfinite(loss):
                raise DivergenceError("fine-tuning diverged")
            epochs_since_best += 1
            if loss < best_loss:
                best_loss, best_state, epochs_since_best = loss, deepcopy(self.unet.state_dict()), 0
        self.unet.load_state_dict(best_state)

    def fit_steps(
        self, train_indices: Tensor, min_step_count: int, seed: int, budget: StepBudget = UNLIMITED
    ) -> None:
        """Train without validation, for the fewest full epochs that reach `min_step_count`."""
        batch_size = min(self.settings.batch_size, len(train_indices))
        epochs = math.ceil(min_step_count / (len(train_indices) // batch_size))
        rng = torch.Generator().manual_seed(seed)
        for indices in iterate_batches(
            train_indices.to(self.device), budget.limit_batch_size(batch_size), epochs, rng, budget
        ):
            loss = self.step(indices)
        if not loss.isfinite():
            raise DivergenceError("fine-tuning diverged")

    def predict_logits(
        self, view: RotatedView, indices: Tensor, budget: StepBudget = UNLIMITED
    ) -> Tensor:
        """Return (len(indices), size, size) logits, on the device of the masks."""

        def predict_batch(batch: Tensor) -> Tensor:
            return self.unet(view(batch))[:, 0].to(self.masks.device)

        indices, batch_size = indices.to(self.device), self.settings.batch_size
        with use_eval_mode(self.unet):
            return torch.cat(budget.map_batches(predict_batch, indices, batch_size))

    def _train_step(self, indices: Tensor) -> Tensor:
        loss = compute_soft_dice_loss(
            self.unet(self.upright_view(indices))[:, 0], select_rows(self.masks, indices)
        )
        self.optimizer.backward_and_step(loss)
        return loss.detach()
