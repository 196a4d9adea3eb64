"""A linear classifier on frozen features."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from rotsig.acceleration import capture_cuda_graph
from rotsig.profiling import UNLIMITED, StepBudget
from rotsig.settings.shared import SGDConfig
from rotsig.training.batches import iterate_batches
from rotsig.training.optimizers import FusedSGD, compute_step_decay_rate

LabeledFeatures = tuple[Tensor, Tensor]  # features, labels
_FEATURE_RMS_NORM = 16.0  # of the centered and scaled feature vectors


class LinearClassifier:
    """A softmax classifier that each fit resets in place, so that its step is captured once."""

    def __init__(
        self, settings: SGDConfig, feature_dim: int, class_count: int, device: torch.device
    ) -> None:
        self.settings, self.layer = settings, nn.Linear(feature_dim, class_count, device=device)
        self.mean = torch.zeros(feature_dim, device=device)
        self.scale = torch.ones((), device=device)
        self.optimizer = FusedSGD([], list(self.layer.parameters()), weight_decay=0)
        self.step = capture_cuda_graph(self._train_step, device)

    def fit_and_score(
        self,
        train: LabeledFeatures,
        validation: LabeledFeatures | None,
        test: LabeledFeatures,
        seed: int,
        budget: StepBudget = UNLIMITED,
    ) -> tuple[float, float]:
        """Train from zero weights on `train`, and return the training and test accuracies.

        They use the weights of the best epoch on `validation`, or of the last epoch if it is None.
        """
        (features, labels), settings, layer = train, self.settings, self.layer
        self._reset_state(features)
        rng = torch.Generator().manual_seed(seed)
        all_indices = torch.arange(len(labels), device=features.device)
        best_accuracy, best_state = -1.0, None
        for epoch in budget.iterate(range(settings.epochs)):
            self.optimizer.learning_rate.fill_(
                compute_step_decay_rate(settings.learning_rate, epoch, settings.epochs)
            )
            for indices in iterate_batches(all_indices, settings.batch_size, 1, rng, budget):
                self.step(features[indices], labels[indices])
            if validation and (accuracy := self._compute_accuracy(*validation)) >= best_accuracy:
                best_accuracy = accuracy
                best_state = {name: tensor.clone() for name, tensor in layer.state_dict().items()}
        layer.load_state_dict(best_state or layer.state_dict())
        return self._compute_accuracy(*train), self._compute_accuracy(*test)

    def _reset_state(self, features: Tensor) -> None:
        """Zero the weights and the optimizer state, and fit the normalization to `features`."""
        self.mean.copy_(features.mean(dim=0))
        # Use the same norm for every encoder and feature_dim, so that one learning rate suits all.
        rms_norm = (features - self.mean).square().sum(dim=1).mean().sqrt()
        self.scale.copy_(_FEATURE_RMS_NORM / rms_norm.clamp(min=1e-12))
        for parameter in self.layer.parameters():
            nn.init.zeros_(parameter)
        self.optimizer.reset_state()

    def _compute_logits(self, features: Tensor) -> Tensor:
        return self.layer((features - self.mean) * self.scale)

    def _train_step(self, features: Tensor, labels: Tensor) -> Tensor:
        self.optimizer.backward_and_step(
            loss := cross_entropy(self._compute_logits(features), labels)
        )
        return loss.detach()

    @torch.no_grad()
    def _compute_accuracy(self, features: Tensor, labels: Tensor) -> float:
        return (self._compute_logits(features).argmax(dim=1) == labels).double().mean().item()
