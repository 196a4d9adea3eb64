"""GPU discovery, and assignment to jobs. Snakemake counts GPUs but does not assign them."""

import atexit
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from filelock import Timeout

from rotsig.config.schema import Settings
from rotsig.errors import RotsigError, exit_on_user_error
from rotsig.files import create_file_lock
from rotsig.lazy import torch

REMOTE_JOB_ENV_VARIABLE = "ROTSIG_ON_A_NODE"
_VISIBLE_GPUS_ENV_VARIABLE = "CUDA_VISIBLE_DEVICES"
_DEVICE_DIRECTORY = Path("/dev")


def list_visible_gpus(settings: Settings) -> list[str]:
    """Return the IDs of the visible GPUs, usable or not, without importing torch."""
    if settings.device == "cpu":
        return []
    if _VISIBLE_GPUS_ENV_VARIABLE in os.environ:
        return [
            gpu
            for gpu in os.environ[_VISIBLE_GPUS_ENV_VARIABLE].split(",")
            if gpu not in {"", "-1", "NoDevFiles"}
        ]
    listing = ""
    if shutil.which("nvidia-smi"):
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    # A GPU that is partitioned into MIG instances can be used only through those instances.
    uuids_by_gpu = (
        re.findall(r"\b(?:GPU|MIG)-[\w/-]+", entry) for entry in re.split(r"\n(?=\S)", listing)
    )
    listed_gpus = [gpu for uuids in uuids_by_gpu for gpu in uuids[1:] or uuids]
    return listed_gpus or [
        str(index) for index, _ in enumerate(_DEVICE_DIRECTORY.glob("nvidia[0-9]*"))
    ]


def resolve_device(settings: Settings) -> "torch.device":
    """Initialize and return this process's torch device, which is a GPU if one is visible.

    Raises:
        RotsigError: If torch cannot use the visible GPU. There is no fallback to the CPU.
    """
    from rotsig.acceleration import initialize_device

    # A job that Snakemake submitted to Slurm has exclusive use of its GPU.
    jobs_per_gpu = 1 if os.environ.get(REMOTE_JOB_ENV_VARIABLE) else settings.jobs_per_gpu
    return initialize_device(
        "cuda" if list_visible_gpus(settings) else settings.device, jobs_per_gpu
    )


def require_usable_gpus(settings: Settings) -> None:
    """Raise RotsigError unless torch can use every visible GPU.

    Each GPU is tested in a subprocess, because this process starts the jobs and must not
    initialize CUDA.
    """
    command = [sys.executable, "-Pm", __name__]
    processes = [
        subprocess.Popen(
            command,
            env=os.environ | {_VISIBLE_GPUS_ENV_VARIABLE: gpu},
            stderr=subprocess.PIPE,
            text=True,
        )
        for gpu in list_visible_gpus(settings) or [""] * (settings.device == "cuda")
    ]
    last_error_lines = [
        process.communicate()[1].strip().rpartition("\n")[2] for process in processes
    ]
    for process, message in zip(processes, last_error_lines, strict=True):
        if process.returncode:
            raise RotsigError(message.removeprefix("rotsig: "))


def acquire_gpu_slot(settings: Settings) -> None:
    """Wait for a free slot on a GPU, hold it until this process exits, and hide the other GPUs.

    Does nothing if there is no GPU, or if this process already holds a slot.
    """
    # Every Slurm job may number its own GPU 0, so each gets a separate lock directory.
    directory_name = f"rotsig-gpus-{os.getuid()}-{os.environ.get('SLURM_JOB_ID', 'local')}"
    directory, gpus = Path(tempfile.gettempdir(), directory_name), list_visible_gpus(settings)
    # With is_singleton, filelock returns the lock that an earlier call acquired.
    slots = [
        (
            gpu,
            create_file_lock(
                directory / f"{gpu.replace('/', '-')}-{index}.lock", is_singleton=True
            ),
        )
        for index in range(settings.jobs_per_gpu)
        for gpu in gpus
    ]
    while slots and not any(lock.is_locked for _, lock in slots):
        for gpu, lock in slots:
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            atexit.register(lock.release)  # the reference also prevents an earlier release
            os.environ[_VISIBLE_GPUS_ENV_VARIABLE] = gpu
            return
        time.sleep(1)


if __name__ == "__main__":
    from rotsig.acceleration import initialize_device

    with exit_on_user_error():
        initialize_device("cuda")
