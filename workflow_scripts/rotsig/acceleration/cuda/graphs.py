"""Training steps replayed as CUDA graphs."""

import gc
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from rotsig.acceleration.flags import is_optimization_enabled, uses_cpu_rewrites

StepFunction = Callable[..., Tensor]
_InputShapes = tuple[torch.Size, ...]
_WARMUP_STEP_COUNT = 3


def capture_cuda_graph(step: StepFunction, device: torch.device) -> StepFunction:
    """Wrap `step` in CUDA graphs if `device`, which holds the data that it reads, is a GPU.

    The tensor that the wrapper returns is valid only until its next call.
    """
    return (
        _CudaGraphStep(step)
        if is_optimization_enabled() and not uses_cpu_rewrites(device)
        else step
    )


class _CudaGraphStep:
    """A wrapper that replays `step` as one CUDA graph per combination of input shapes.

    Warm-up calls run `step` eagerly and capture executes no kernels, so every call performs
    exactly one step.
    """

    def __init__(self, step: StepFunction) -> None:
        self.step = step
        self.stream = torch.cuda.Stream()
        self.call_counts: Counter[_InputShapes] = Counter()
        self.graphs: dict[_InputShapes, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}

    def __call__(self, *inputs: Tensor) -> Tensor:
        shapes = tuple(tensor.shape for tensor in inputs)
        self.call_counts[shapes] += 1
        if self.call_counts[shapes] <= _WARMUP_STEP_COUNT:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                output = self.step(*inputs)
            torch.cuda.current_stream().wait_stream(self.stream)
            return output
        if shapes not in self.graphs:
            gc.collect()  # A previous model's graph must not be freed during the capture.
            graph, static_inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(graph, stream=self.stream):
                self.graphs[shapes] = graph, static_inputs, self.step(*static_inputs)
        graph, static_inputs, static_output = self.graphs[shapes]
        for static_input, tensor in zip(static_inputs, inputs, strict=True):
            static_input.copy_(tensor)
        graph.replay()
        return static_output
