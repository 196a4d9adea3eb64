"""Every rewritten layer matches the outputs and gradients of its reference layer."""

from copy import deepcopy

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from timm.models.swin_transformer import SwinTransformer
from torch import nn

from rotsig.acceleration import optimization, optimize_model, precision
from rotsig.acceleration.batch_norm_folding import BatchNormFolding
from rotsig.acceleration.cpu.attention import skip_unused_tokens
from rotsig.acceleration.cpu.capabilities import select_matmul_backend
from rotsig.acceleration.cpu.convolutions import SmallMapConv
from rotsig.acceleration.cpu.depthwise import DepthwiseConv
from rotsig.acceleration.cpu.pooling import keep_gradients_channels_last
from rotsig.acceleration.cpu.rewriting import RewriteTarget, rewrite_convolutions
from rotsig.acceleration.cpu.tiled_convolutions import BandedConv, TiledConv
from rotsig.acceleration.cpu.toom_cook import build_toom_cook_algorithm
from rotsig.acceleration.cpu.upsampling import fuse_upsampling
from rotsig.models.encoders import load_encoder
from rotsig.models.resnet26 import build_generator
from rotsig.models.unet import build_unet
from rotsig.settings.encoders import PINNED_ENCODERS

CPU, AVX2 = torch.device("cpu"), RewriteTarget(128)


def compute_relative_error(actual, expected):
    """Return the norm of the difference divided by the norm of `expected`."""
    return ((actual - expected).norm() / expected.norm()).item()


def assert_same_outputs_and_gradients(optimized, reference, x):
    """Compare the two models' outputs for `x`, and their parameter gradients."""
    actual, expected = optimized(x), reference(x)
    torch.testing.assert_close(actual, expected)
    grad_output = torch.randn_like(expected)
    for outputs in (actual, expected):
        outputs.backward(grad_output)
    torch.testing.assert_close(
        *([p.grad for p in model.parameters()] for model in (optimized, reference))
    )


@settings(max_examples=150)
@given(
    size=st.integers(1, 8),
    kernel_size=st.integers(1, 7),
    stride=st.integers(1, 3),
    padding=st.integers(0, 3),
    groups=st.sampled_from([1, 2, 4]),
    out_channels=st.sampled_from([4, 8]),
    bias=st.booleans(),
    low_precision=st.booleans(),
)
def test_small_map_conv_matches_conv2d_outputs_and_gradients(
    size, kernel_size, stride, padding, groups, out_channels, bias, low_precision
):
    assume(padding <= kernel_size // 2 and kernel_size <= size + 2 * padding)
    algorithm = build_toom_cook_algorithm(size, kernel_size, stride, padding, low_precision)
    assume(algorithm is not None)
    torch.manual_seed(0)
    reference = nn.Conv2d(4, out_channels, kernel_size, stride, padding, groups=groups, bias=bias)
    optimized = SmallMapConv(deepcopy(reference), algorithm, keep_unused_taps=False)
    x = torch.randn(5, 4, size, size, requires_grad=True)
    grad_output = torch.randn_like(reference(x))
    expected_input_grad, expected_weight_grad = torch.autograd.grad(
        reference(x), [x, reference.weight], grad_output
    )
    actual_input_grad, actual_weight_grad = torch.autograd.grad(
        optimized(x), [x, optimized.weight], grad_output
    )
    used_tap_grad = expected_weight_grad[:, :, algorithm.used_taps][:, :, :, algorithm.used_taps]
    used_tap_grad = used_tap_grad.flatten(2).permute(2, 1, 0)
    assert compute_relative_error(optimized(x), reference(x)) < 3e-5
    assert compute_relative_error(actual_input_grad, expected_input_grad) < 3e-5
    assert compute_relative_error(actual_weight_grad, used_tap_grad) < 3e-5
    assert used_tap_grad.norm().item() == pytest.approx(expected_weight_grad.norm().item()), (
        "a used tap was pruned"
    )


def randomize_batch_norms(model):
    """Return `model` in evaluation mode with random batch norms; new ones are identity or zero."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                nn.init.uniform_(tensor, 0.5, 1)
    return model.eval()


@pytest.mark.parametrize(("size", "avx512"), [(32, False), (48, True)])
@pytest.mark.parametrize("name", sorted(set(PINNED_ENCODERS) - {"resnet50"}))
def test_rewritten_and_folded_encoder_matches_reference_outputs(name, size, avx512, monkeypatch):
    monkeypatch.setattr(optimization, "has_avx512", lambda: avx512)
    model = randomize_batch_norms(load_encoder(f"{name}.random", size, 4 if size == 48 else 3))
    x, norm_calls = torch.randn(2, 4 if size == 48 else 3, size, size), []
    with torch.no_grad():
        expected = model(x)
    optimized_model = optimize_model(model, x, CPU, "float32", 128, fold_batch_norm=True)
    with optimized_model.inference_mode(), monkeypatch.context() as patch:
        patch.setattr(nn.functional, "batch_norm", lambda *args: norm_calls.append(args))
        assert compute_relative_error(model(x), expected) < 1e-4
    assert not norm_calls
    assert compute_relative_error(model(x), expected) < 1e-4


@pytest.mark.parametrize("avx512", [False, True])
@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet"])
def test_training_with_folded_frozen_norms_matches_reference(name, avx512, monkeypatch):
    monkeypatch.setattr(optimization, "has_avx512", lambda: avx512)
    reference = randomize_batch_norms(load_encoder(f"{name}.random", 32, 3)).double()
    x = torch.randn(3, 3, 32, 32, dtype=torch.float64)
    optimized_model = optimize_model(
        optimized := deepcopy(reference), x, CPU, "float32", 128, fold_batch_norm=True
    )
    assert optimized.bn1.is_folded
    for model in (optimized, reference):
        model(x).square().mean().backward()
        torch.optim.SGD(model.parameters(), 1).step()
    torch.testing.assert_close(optimized_model.get_reference_state_dict(), reference.state_dict())
    torch.testing.assert_close(optimized.train()(x), reference.train()(x))  # Uses batch statistics.


@pytest.mark.parametrize(
    ("channels", "size", "kernel_size", "stride", "groups", "conv_type"),
    [
        (128, 4, 3, 1, 1, SmallMapConv),
        (256, 2, 3, 1, 1, SmallMapConv),
        (128, 4, 3, 2, 1, SmallMapConv),
        (128, 16, 3, 1, 1, nn.Conv2d),
        (32, 2, 7, 1, 32, SmallMapConv),
        (32, 4, 7, 1, 32, DepthwiseConv),
        (32, 9, 3, 2, 32, DepthwiseConv),
        (32, 12, 5, 2, 32, DepthwiseConv),
    ],
)
def test_bfloat16_rewrite_error_is_close_to_rounding_error(
    channels, size, kernel_size, stride, groups, conv_type, monkeypatch
):
    """Rounding only the inputs and outputs of `nn.Conv2d` gives a relative error of 0.003."""
    monkeypatch.setattr(precision, "has_native_bfloat16", lambda: True)
    monkeypatch.setattr(optimization, "has_avx512", lambda: True)
    torch.manual_seed(0)
    reference = nn.Sequential(
        nn.Conv2d(channels, channels, kernel_size, stride, kernel_size // 2, groups=groups)
    )
    x = torch.randn(4, channels, size, size, requires_grad=True)
    optimize_model(optimized := deepcopy(reference), x, CPU, "bfloat16", 128)
    assert type(optimized[0]) is conv_type
    grad_output = torch.randn_like(reference(x))
    pack_weight = getattr(optimized[0], "pack_weight", torch.clone)
    expected, actual = (
        [model(x), *torch.autograd.grad(model(x), [x, model[0].bias, model[0].weight], grad_output)]
        for model in (reference, optimized)
    )
    for actual_tensor, expected_tensor in zip(
        actual, [*expected[:3], pack_weight(expected[3])], strict=True
    ):
        assert 0 < compute_relative_error(actual_tensor, expected_tensor) < 0.008


def test_selected_matmul_backend_keeps_float32_precision():
    select_matmul_backend()
    a, b = torch.randn(2, 4, 256, 256)
    assert compute_relative_error(a[0] @ b[0], a[0].double() @ b[0].double()) < 1e-6
    assert compute_relative_error(a @ b, a.double() @ b.double()) < 1e-6


def test_most_resnet18_weights_are_pruned_at_32_px():
    model = load_encoder("resnet18.random", 32, 3)
    rewrite_convolutions(model, torch.zeros(2, 3, 32, 32), AVX2)
    assert sum(p.numel() for p in model.parameters()) < 4.5e6  # The reference has 11.2e6.


def test_conv_whose_output_also_bypasses_its_norm_is_not_folded():
    class ConvWithShortcut(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)
            nn.init.constant_(self.norm.weight, 2)

        def forward(self, x):
            y = self.conv(x)
            return y + self.norm(y)

    x, reference = torch.randn(2, 3, 4, 4), ConvWithShortcut().eval()
    assert (
        BatchNormFolding(optimized := deepcopy(reference), x, batch_size=128).conv_norm_pairs == []
    )
    assert torch.equal(optimized(x), reference(x))


def test_inference_mode_matches_input_gradient_and_restores_requires_grad():
    reference = load_encoder("test_resnet.random", 32, 3).eval()
    for layer in reference.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.uniform_(layer.weight, 0.5, 1)
    x = torch.randn(3, 3, 32, 32, requires_grad=True)
    optimized_model = optimize_model(
        optimized := deepcopy(reference), x, CPU, "float32", 128, fold_batch_norm=True
    )
    with optimized_model.inference_mode(), torch.enable_grad():
        assert not any(p.requires_grad for p in optimized.parameters())
        (actual,) = torch.autograd.grad(optimized(x).square().sum(), x)
    assert (
        compute_relative_error(actual, torch.autograd.grad(reference(x).square().sum(), x)[0])
        < 1e-3
    )
    assert all(p.requires_grad for p in optimized.parameters())


def build_small_swin(size):
    return SwinTransformer(size, num_classes=0, embed_dim=12, depths=(2, 2), num_heads=(2, 3))


@pytest.mark.parametrize(
    ("build_model", "size", "rewritten_layer"),
    [
        *((build_small_swin, size, "layers.0.blocks.1") for size in (32, 40, 64)),
        (lambda size: load_encoder("test_vit.random", size, 3), 48, "blocks.5"),
        (lambda size: load_encoder("efficientnet_b0.random", size, 3), 32, "blocks.0.0.se"),
        (lambda size: load_encoder("test_resnet.random", size, 3), 64, "global_pool.pool"),
    ],
)
def test_rewritten_attention_and_pooling_match_reference(build_model, size, rewritten_layer):
    reference = build_model(size).double().eval()
    for parameter in reference.parameters():
        # Biases and Swin's position bias tables are initialized near 0.
        if parameter.ndim == 1 or len(parameter) == 13**2:
            nn.init.uniform_(parameter, -1, 1)
    x = torch.randn(3, 3, size, size, dtype=torch.float64)
    skip_unused_tokens(optimized := deepcopy(reference), x)
    keep_gradients_channels_last(optimized)
    assert type(optimized.get_submodule(rewritten_layer)) is not type(
        reference.get_submodule(rewritten_layer)
    )
    assert_same_outputs_and_gradients(optimized, reference, x)


@pytest.mark.parametrize(
    ("name", "size"), [("test_resnet", 32), ("test_resnet", 36), ("test_vit", 32)]
)
def test_fused_upsampling_matches_reference_outputs_and_gradients(name, size):
    reference = build_unet(name, size, 3).double()
    fuse_upsampling(optimized := deepcopy(reference))
    assert type(optimized.decoder.blocks[3]) is not type(reference.decoder.blocks[3])
    x = torch.randn(3, 3, size, size, dtype=torch.float64)
    assert_same_outputs_and_gradients(optimized, reference, x)


def test_rewritten_generator_matches_reference_outputs_and_gradients():
    reference, latent_codes = (
        build_generator(3, 32).double(),
        torch.randn(3, 256, dtype=torch.float64),
    )
    rewrite_convolutions(optimized := deepcopy(reference), latent_codes, AVX2)
    assert [i for i, layer in enumerate(optimized) if type(layer) is not type(reference[i])] == [1]
    assert_same_outputs_and_gradients(optimized, reference, latent_codes)


@pytest.mark.parametrize(
    ("conv_type", "size_range", "kernel_stride_pairs"),
    [
        (BandedConv, (7, 16), [(3, 1)]),
        (TiledConv, (17, 24), [(3, 1)]),
        (DepthwiseConv, (9, 21), [(5, 1), (5, 2), (7, 1), (7, 2)]),
    ],
)
@given(data=st.data(), bias=st.booleans())
def test_large_map_convs_match_conv2d_outputs_and_gradients(
    conv_type, size_range, kernel_stride_pairs, data, bias
):
    size, (kernel_size, stride) = (
        data.draw(st.integers(*size_range)),
        data.draw(st.sampled_from(kernel_stride_pairs)),
    )
    torch.manual_seed(0)
    x, groups = torch.randn(3, 64, size, size, requires_grad=True), 1 if kernel_size == 3 else 64
    reference = nn.Sequential(
        nn.Conv2d(64, 64, kernel_size, stride, kernel_size // 2, groups=groups, bias=bias)
    )
    rewrite_convolutions(optimized := deepcopy(reference), x, AVX2)
    assert type(optimized[0]) is conv_type
    grad_output = torch.randn_like(reference(x))
    expected, actual = (
        torch.autograd.grad(model(x), [x, model[0].weight], grad_output)
        for model in (reference, optimized)
    )
    assert compute_relative_error(optimized(x), reference(x)) < 3e-5
    assert compute_relative_error(actual[0], expected[0]) < 3e-5
    assert (
        compute_relative_error(
            actual[1], optimized[0].pack_weight(expected[1]) if kernel_size == 3 else expected[1]
        )
        < 3e-5
    )
