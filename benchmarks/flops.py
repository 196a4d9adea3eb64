"""Floating-point operation (FLOP) counts of a point, and this CPU's peak FLOP rate."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.timing import measure_seconds
from rotsig.acceleration.cpu.attention import skip_unused_tokens
from rotsig.acceleration.cpu.capabilities import has_native_bfloat16
from rotsig.experiments.segmentation import SegmentationTrialConfig
from rotsig.methods.pretraining_config import PretrainingConfig
from rotsig.models.encoders import load_encoder
from rotsig.models.model_spec import resolve_model_spec
from rotsig.models.unet import build_unet
from rotsig.settings.encoders import get_random_weights_name


def count_images_per_epoch(image_count: int, batch_size: int) -> int:
    """Return `image_count` without the last incomplete batch, unless that is the only batch."""
    return image_count // batch_size * batch_size or image_count


@cache
def measure_peak_flop_rate() -> float:
    """Return the highest FLOP/s of a matrix product or convolution in any native precision.

    The benchmarks call this with torch limited to one thread.
    """
    rates = []
    for dtype in [torch.float32] + [torch.bfloat16] * has_native_bfloat16():
        matrix = torch.randn(1024, 1024, dtype=dtype)
        inputs, weight = (
            torch.randn(*shape, dtype=dtype).contiguous(memory_format=torch.channels_last)
            for shape in [(16, 128, 34, 34), (128, 128, 3, 3)]
        )
        for kernel in (partial(torch.mm, matrix, matrix), partial(torch.conv2d, inputs, weight)):
            rates.append(count_flops(kernel) / min(measure_seconds(kernel) for _ in range(20)))
    return max(rates)


def _count_convolution_flops(
    input_shape: Sequence[int],
    weight_shape: Sequence[int],
    _bias_shape: object,
    strides: Sequence[int],
    paddings: Sequence[int],
    _dilations: object,
    transposed: bool,
    *_arguments: object,
    out_shape: Sequence[int],
    **_keywords: object,
) -> int:
    """Count the FLOPs of `aten.convolution` for FlopCounterMode, except products with padding."""
    # A transposed convolution has the products of the convolution from its output to its input.
    source_shape, target_shape = (
        (out_shape, input_shape) if transposed else (input_shape, out_shape)
    )
    products_per_axis = [
        sum(
            0 <= target_index * stride + kernel_index - padding < source_size
            for target_index in range(target_size)
            for kernel_index in range(kernel_size)
        )
        for source_size, kernel_size, stride, padding, target_size in zip(
            source_shape[2:], weight_shape[2:], strides, paddings, target_shape[2:], strict=True
        )
    ]
    return 2 * input_shape[0] * weight_shape[0] * weight_shape[1] * math.prod(products_per_axis)


def count_flops(forward: Callable[[], object]) -> float:
    """Count the FLOPs of `forward()` by the direct algorithms, except products with padding."""
    formulas = {torch.ops.aten.convolution: _count_convolution_flops}
    with (
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False, custom_mapping=formulas) as counter,
    ):
        forward()
    return counter.get_total_flops()


def _count_model_flops(model: nn.Module, image_size: int) -> float:
    """Count the FLOPs of one image's forward pass, after making `model` skip unused tokens."""
    skip_unused_tokens(model.eval(), image := torch.zeros(1, 3, image_size, image_size))
    return count_flops(lambda: model(image))


def _count_encoder_flops(pretraining: PretrainingConfig, image_size: int) -> float:
    """Count the FLOPs of one image's forward pass through the encoder of `pretraining`."""
    encoder = load_encoder(get_random_weights_name(pretraining.weights), image_size, 3)
    return _count_model_flops(encoder, image_size)


def count_signature_flops(
    pretraining: PretrainingConfig, image_size: int, train_count: int, image_count: int
) -> float:
    """Count the encoder's FLOPs in a signature point. A backward pass counts as two forward ones.

    Pretraining uses `train_count` images. Of all `image_count` images, features are extracted from
    both views after pretraining, and from the rotated view before it.
    """
    epochs = pretraining.schedule.epochs
    images_per_epoch = count_images_per_epoch(train_count, pretraining.schedule.batch_size)
    passes_per_image = 6 * epochs if pretraining.method == "simclr" else 4 * epochs + 1
    return _count_encoder_flops(pretraining, image_size) * (
        passes_per_image * images_per_epoch + 3 * image_count
    )


def count_segmentation_flops(
    recipe: SegmentationTrialConfig,
    image_size: int,
    train_count: int,
    validation_count: int,
    test_count: int,
) -> tuple[float, float]:
    """Return the FLOPs of fine-tuning and testing a U-Net, and those of the saliency maps.

    Saliency needs no weight gradients, so its backward pass counts as one forward pass.
    """
    unet = build_unet(resolve_model_spec(recipe.pretraining.weights), image_size, 3)
    unet_flops = _count_model_flops(unet, image_size)
    passes_per_epoch = (
        3 * count_images_per_epoch(train_count, recipe.finetune.batch_size) + validation_count
    )
    encoder_flops = _count_encoder_flops(recipe.pretraining, image_size)
    saliency_flops = encoder_flops * test_count * (1 + 2 * recipe.saliency.samples)
    return unet_flops * (recipe.finetune.epochs * passes_per_epoch + test_count), saliency_flops
