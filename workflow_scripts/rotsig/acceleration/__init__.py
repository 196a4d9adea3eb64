"""Optimizations that make reference code faster without changing what it computes.

Other packages use only these names.
"""

from rotsig.acceleration.cuda.graphs import capture_cuda_graph
from rotsig.acceleration.device import (
    get_device_name,
    initialize_device,
    load_array,
    release_memory,
)
from rotsig.acceleration.dual_linear import FixedInputTrainer
from rotsig.acceleration.flags import disable_optimizations
from rotsig.acceleration.optimization import OptimizedModel, optimize_model
from rotsig.acceleration.precision import resolve_precision

__all__ = [
    "FixedInputTrainer",
    "OptimizedModel",
    "capture_cuda_graph",
    "disable_optimizations",
    "get_device_name",
    "initialize_device",
    "load_array",
    "optimize_model",
    "release_memory",
    "resolve_precision",
]
