"""Device selection, per-process setup and GPU memory accounting."""

import ctypes
import gc
import math
import platform
import re
import warnings
from typing import NoReturn

import torch
from numpy.typing import NDArray
from torch import Tensor

from rotsig.acceleration.cpu.capabilities import select_matmul_backend
from rotsig.errors import RotsigError, summarize_error
from rotsig.settings.shared import Device

# The fraction of the job's free GPU memory that one array may use. Models and features need the
# remainder.
_MAX_ARRAY_FRACTION = 0.25
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # The `mallopt` parameters in glibc's malloc.h.


def initialize_device(requested_device: Device, jobs_per_gpu: int = 1) -> torch.device:
    """Resolve `requested_device` and configure this process for reproducible results on it.

    On a GPU, the process is limited to 1 / `jobs_per_gpu` of the memory.
    """
    # A single thread keeps results bitwise reproducible; the cores run jobs in parallel instead.
    torch.set_num_threads(1)
    if requested_device == "cuda" or (requested_device == "auto" and torch.cuda.is_available()):
        _require_gpu()
        # cuDNN would otherwise select its algorithms by timing, and round float32 to TF32.
        cudnn = torch.backends.cudnn
        cudnn.benchmark, cudnn.deterministic, cudnn.allow_tf32 = False, True, False
        torch.cuda.set_per_process_memory_fraction(1 / jobs_per_gpu)
        return torch.device("cuda")
    torch.set_flush_denormal(True)
    _disable_malloc_trimming()
    select_matmul_backend()
    return torch.device("cpu")


def _require_gpu() -> None:
    """Raise RotsigError unless PyTorch can initialize CUDA and run a convolution on the GPU."""
    torch_version = f"PyTorch {torch.__version__}"
    if not torch.backends.cuda.is_built():
        _raise_gpu_error(f"{torch_version} is a build for CPUs only", "Install a CUDA build")
    with warnings.catch_warnings(action="ignore"):
        try:
            torch.cuda.init()
        except RuntimeError as error:
            first_sentence = re.split(r"\.\s|\n", str(error))[0]
            _raise_gpu_error(
                f"{torch_version} needs a driver for CUDA {torch.version.cuda}, and failed to "
                f"initialize: {first_sentence}",
                "Update the driver, or install a build for an older CUDA",
            )
        try:
            images = torch.ones(2, 1, 3, 3, device="cuda")
            torch.conv2d(images + 1, images).sum().item()
        except RuntimeError as error:
            gpu_description = "{} (sm_{}{})".format(
                torch.cuda.get_device_name(), *torch.cuda.get_device_capability()
            )
            architectures = " ".join(torch.cuda.get_arch_list())
            first_line = summarize_error(error)
            _raise_gpu_error(
                f"{torch_version}, built for {architectures}, fails on the {gpu_description}: "
                f"{first_line}",
                "If the GPU is older than those architectures, install a build for an older CUDA",
            )


def _raise_gpu_error(cause: str, fix: str) -> NoReturn:
    """Raise a RotsigError that reports why the GPU is unusable, and how to fix that."""
    raise RotsigError(
        f"PyTorch cannot use the GPU of {platform.node()}. {cause}. {fix} (see 'Installing' in "
        "docs/cluster.md); or, to train on the CPU, set device to 'cpu'."
    )


def get_free_gpu_bytes(device: torch.device) -> float:
    """Return the unallocated bytes of this job's GPU memory limit, or infinity on a CPU."""
    if device.type != "cuda":
        return math.inf
    limit_bytes = (
        torch.cuda.get_device_properties(device).total_memory
        * torch.cuda.get_per_process_memory_fraction()
    )
    return limit_bytes - torch.cuda.memory_allocated(device)


def load_array(array: NDArray, device: torch.device) -> Tensor:
    """Copy `array` to `device` if it fits there; otherwise wrap it, in host memory, as a tensor."""
    tensor = torch.from_numpy(array)
    fits_on_device = tensor.nbytes <= _MAX_ARRAY_FRACTION * get_free_gpu_bytes(device)
    return tensor.to(device) if fits_on_device else tensor


def release_memory() -> None:
    """Run the garbage collector and empty the CUDA cache.

    A trainer and its captured step form a reference cycle, so only a collection frees them.
    """
    gc.collect()
    torch.cuda.empty_cache()


def get_device_name(device: torch.device) -> str:
    """Return the GPU's model name, or the CPU's architecture and vector instruction set."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"cpu ({platform.machine()}, {torch.backends.cpu.get_cpu_capability()})"


def _disable_malloc_trimming() -> None:
    """Stop glibc from returning freed blocks to the kernel, which page-faults on every step."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        ctypes.CDLL(None).mallopt(_M_MMAP_MAX, 0)
