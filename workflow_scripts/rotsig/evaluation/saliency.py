"""SmoothGrad (Smilkov et al. 2017) of the feature similarity between an image and its rotation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from rotsig.errors import DivergenceError
from rotsig.evaluation.context import DataSplit, EvaluationContext
from rotsig.evaluation.mean_mask import compute_thresholded_dice
from rotsig.lazy import functional, nn, torch
from rotsig.profiling import UNLIMITED, StepBudget
from rotsig.settings.access import get_field
from rotsig.settings.fields import FrozenModel, IterationCount, PositiveReal
from rotsig.store.cells import EvaluationRequest, Evaluator, Measurements
from rotsig.training.encoder import Encoder

if TYPE_CHECKING:
    from torch import Tensor


class SaliencyConfig(FrozenModel):
    samples: IterationCount
    noise: PositiveReal
    blur: Annotated[PositiveReal, Field(le=0.25)]


def compute_smoothgrad(
    encoder: nn.Module,
    upright: Tensor,
    rotated: Tensor,
    value_range: Tensor,
    settings: SaliencyConfig,
    rng: torch.Generator,
    budget: StepBudget,
) -> Tensor:
    """Return (batch, size, size) SmoothGrad maps of the similarity of `upright` to `rotated`.

    A map is the absolute gradient of the features' cosine similarity with respect to `upright`,
    summed over noise samples and blurred. `value_range` is white minus black for each channel.
    """
    from torchvision.transforms.functional import gaussian_blur

    with torch.no_grad():
        # Add no noise here: with the same noise in both views, the gradient at angle 0 is zero.
        target_features = encoder(rotated)
    gradient_sum = torch.zeros_like(upright[:, 0])
    for _ in budget.iterate(range(settings.samples)):
        noise = torch.randn(upright.shape, generator=rng).to(upright.device)
        noisy_images = (
            upright + noise * settings.noise * value_range[:, None, None]
        ).requires_grad_()
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(
                functional.cosine_similarity(encoder(noisy_images), target_features).sum(),
                noisy_images,
            )
        gradient_sum += gradient.abs().mean(dim=1)
    sigma = settings.blur * upright.shape[2]
    return gaussian_blur(gradient_sum[:, None], 2 * int(3 * sigma) + 1, sigma)[:, 0]


def compute_saliency_maps(
    encoder: Encoder, split: DataSplit, settings: SaliencyConfig, budget: StepBudget = UNLIMITED
) -> Tensor:
    """Return the (test images, size, size) saliency maps, on the device that holds the images."""
    upright_view, rotated_view = encoder.get_views()
    rng = torch.Generator().manual_seed(split.seed)
    with encoder.enter_inference_mode() as model:

        def compute_batch_maps(indices: Tensor) -> Tensor:
            views = upright_view(indices), rotated_view(indices)
            value_range = 255 * upright_view.scale
            saliency_maps = compute_smoothgrad(model, *views, value_range, settings, rng, budget)
            return saliency_maps.to(upright_view.images.device)

        test_indices = split.test.to(upright_view.device)
        return torch.cat(budget.map_batches(compute_batch_maps, test_indices, 32))


def evaluate_saliency(
    context: EvaluationContext, request: EvaluationRequest, encoder: Encoder
) -> Measurements:
    """Return the test Dice of the encoder's thresholded saliency maps."""
    split = context.get_split(request.seed)
    settings = get_field(context.recipe, "saliency", SaliencyConfig)
    test_maps = compute_saliency_maps(encoder, split, settings, context.budget)
    if not test_maps.isfinite().all():
        raise DivergenceError("the saliency maps are not finite")
    return {"saliency_dice": compute_thresholded_dice(test_maps, context.masks, split)}


SALIENCY_EVALUATOR = Evaluator(
    "saliency",
    ("saliency_dice",),
    evaluate_saliency,
    setting="saliency",
    train=EvaluationContext.train_encoder,
)
