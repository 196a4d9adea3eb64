"""CPU feature detection. Optimizations are selected from these features, never by timing."""

import torch


def has_avx512() -> bool:
    """Return whether PyTorch uses AVX-512.

    With it, PyTorch's convolutions are twice as fast, so fewer rewrites are a speedup.
    """
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def has_native_bfloat16() -> bool:
    """Return whether PyTorch can use bfloat16 instructions on this CPU.

    Emulated bfloat16 is over ten times slower than float32.
    """
    has_instructions = has_avx512() and torch.cpu._is_avx512_bf16_supported()
    return has_instructions and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def select_matmul_backend() -> None:
    """Route float32 matrix products to oneDNN where that is faster and loses no precision.

    PyTorch defaults to MKL, which has half of oneDNN's speed on AMD's AVX-512, and uses oneDNN
    only if `fp32_precision` permits rounding the inputs to bfloat16. oneDNN rounds only on Intel's
    AMX, where MKL is fast anyway. Its manual does not guarantee this, so a test product checks it.
    """
    if has_native_bfloat16() and not torch.cpu._is_amx_tile_supported():
        matmul_backend = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
        matmul_backend.fp32_precision = "bf16"
        test_matrix = torch.full((128, 128), 1 + 2**-12)  # bfloat16 would round this to 1.
        if not torch.equal(test_matrix @ torch.eye(128), test_matrix):
            matmul_backend.fp32_precision = "ieee"
