"""The evaluator that records the pretraining loss and learning rate."""

from rotsig.evaluation.context import EvaluationContext
from rotsig.store.cells import EvaluationRequest, Evaluator, Measurements
from rotsig.training.encoder import Encoder


def evaluate_pretraining_loss(
    context: EvaluationContext, request: EvaluationRequest, encoder: Encoder
) -> Measurements:
    """Return the last epoch's mean loss, the loss of every step, and the learning rate."""
    return {
        "loss": encoder.losses[-1].mean().item(),
        "loss_by_step": encoder.losses.flatten().numpy(),
        "learning_rate": encoder.learning_rate,
    }


LOSS_EVALUATOR = Evaluator(
    "loss",
    ("loss", "learning_rate"),
    evaluate_pretraining_loss,
    series=("loss_by_step",),
    train=EvaluationContext.train_encoder,
)
