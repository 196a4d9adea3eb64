"""A fake of CUDA graphs, so that captured steps can be tested on a CPU.

Capture records every ATen call (forward, backward, optimizer) and then reverts its writes, because
a real capture executes no kernels. Replay repeats the calls on the same storages, without running
the step's Python code. An operation that CUDA forbids during capture raises NotCapturableError.

    with patch_cuda_graphs():
        step = _CudaGraphStep(eager_step)  # Compare its results with those of `eager_step`.

It cannot detect synchronization inside CUDA kernels, races between streams, or cuDNN's behavior.
"""

import contextlib
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
SYNC_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
INDEXING_OPS = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default}
FACTORY_FUNCTIONS = {torch.arange, torch.zeros, torch.ones, torch.full, torch.empty, torch.eye}
FACTORY_FUNCTIONS |= {torch.rand, torch.randn, torch.randint, torch.randperm, torch.linspace}
HOST_FUNCTIONS = {torch.tensor, torch.from_numpy} | {
    getattr(torch.Tensor, name) for name in ("tolist", "numpy", "cpu", "item")
}


class NotCapturableError(Exception):
    """The step used an operation that a CUDA graph cannot capture."""


class _ForbidHostAccess(TorchFunctionMode):
    """A mode that rejects host tensors, copies to the host and explicit generators."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        on_host = func in HOST_FUNCTIONS or (func in FACTORY_FUNCTIONS and "device" not in kwargs)
        if on_host or kwargs.get("generator"):
            raise NotCapturableError(f"host tensor, copy or generator: {func.__name__}")
        return func(*args, **kwargs)


def _collect_tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class FakeCudaGraph(TorchDispatchMode):
    """A fake `torch.cuda.CUDAGraph`. `replay_count` is the total over all instances."""

    replay_count = 0

    def __init__(self):
        super().__init__()
        self.calls, self.storage_snapshots, self.storage_pointers = [], [], set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.namespace == "profiler":
            return func(*args, **kwargs)
        if func in INDEXING_OPS:
            if any(index is not None and index.dtype == torch.bool for index in args[1]):
                raise NotCapturableError("indexing by a boolean mask")
        elif SYNC_TAGS & set(func.tags):
            raise NotCapturableError(f"host sync: {func}")
        # Schemas omit some writes, such as batch norm's, so snapshot every pre-existing storage.
        for tensor in _collect_tensors((args, kwargs)):
            if (storage := tensor.untyped_storage()).data_ptr() not in self.storage_pointers:
                self.storage_pointers.add(storage.data_ptr())
                self.storage_snapshots.append((storage, storage.clone()))
        outputs = func(*args, **kwargs)
        self.storage_pointers |= {
            tensor.untyped_storage().data_ptr() for tensor in _collect_tensors(outputs)
        }
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            aliases = tree_map_only(torch.Tensor, aten.alias.default, (args, kwargs, outputs))
            self.calls.append((func, *aliases))
        return outputs

    @torch.no_grad()
    def replay(self):
        """Repeat the recorded calls, writing each result into its captured output tensor."""
        FakeCudaGraph.replay_count += 1
        for func, args, kwargs, outputs in self.calls:
            new_outputs = tree_leaves(func(*args, **kwargs))
            for captured, replayed in zip(tree_leaves(outputs), new_outputs, strict=True):
                are_tensors = isinstance(captured, torch.Tensor) and replayed is not None
                if are_tensors and captured.data_ptr() != replayed.data_ptr():
                    captured.untyped_storage().copy_(replayed.untyped_storage())


@contextlib.contextmanager
def _capture_graph(graph, stream):
    """Record calls into `graph`, then restore the storages and the RNG state that they changed."""
    random_state = torch.get_rng_state()
    with _ForbidHostAccess(), graph:
        yield
    for storage, snapshot in graph.storage_snapshots:
        storage.copy_(snapshot)
    graph.storage_snapshots.clear()
    torch.set_rng_state(random_state)


def patch_cuda_graphs():
    """Return a context manager that replaces the graphs and streams of `torch.cuda` with fakes."""
    return mock.patch.multiple(
        torch.cuda,
        Stream=mock.Mock,
        current_stream=mock.Mock,
        stream=lambda _: contextlib.nullcontext(),
        CUDAGraph=FakeCudaGraph,
        graph=_capture_graph,
    )
