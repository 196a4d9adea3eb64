"""GPU discovery, slot assignment, and errors for unusable GPUs. No test needs a GPU."""

import os
import re
import subprocess
import sys

import pytest
import torch

from rotsig.acceleration import initialize_device, resolve_precision
from rotsig.config.loading import load_settings
from rotsig.errors import RotsigError, exit_on_user_error
from rotsig.execution import devices

ACQUIRE_SLOT_SCRIPT = """
import os, sys
from rotsig.config.loading import load_settings
from rotsig.execution.devices import acquire_gpu_slot
for _ in range(2):  # a job that runs two shards reuses its slot
    acquire_gpu_slot(load_settings({"jobs_per_gpu": 2}))
print(os.environ["CUDA_VISIBLE_DEVICES"], flush=True)
sys.stdin.read()
"""
NVIDIA_SMI_OUTPUT = """GPU 0: NVIDIA A100 (UUID: GPU-5d5b-0)
  MIG 3g.20gb     Device  0: (UUID: MIG-c6d4-1)
  MIG 3g.20gb     Device  1: (UUID: MIG-cba6-2)
GPU 1: Tesla V100 (UUID: GPU-1f2e-3)
"""
requires_no_gpu = pytest.mark.skipif(
    torch.cuda.is_available(), reason="needs a machine without a GPU"
)


@pytest.fixture
def mock_nvidia_smi(tmp_path, monkeypatch):
    """An nvidia-smi that lists GPUs, as it does with a driver that is too old for torch."""
    (executable := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{NVIDIA_SMI_OUTPUT}'")
    executable.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_jobs_are_distributed_across_gpus_and_block_when_no_slot_is_free(tmp_path):
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "3,5", "TMPDIR": str(tmp_path)}
    popen_options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": env}
    jobs, assigned_gpus = [], []
    for _ in range(4):
        jobs.append(subprocess.Popen([sys.executable, "-c", ACQUIRE_SLOT_SCRIPT], **popen_options))
        assigned_gpus.append(jobs[-1].stdout.readline().strip())
    blocked_job = subprocess.Popen([sys.executable, "-c", ACQUIRE_SLOT_SCRIPT], **popen_options)
    jobs[1].communicate()
    assert [*assigned_gpus, blocked_job.communicate()[0].strip()] == ["3", "5", "3", "5", "5"]
    for job in jobs[:1] + jobs[2:]:
        job.communicate()


@pytest.mark.usefixtures("mock_nvidia_smi")
def test_mig_instances_replace_their_gpu_and_device_files_are_the_fallback(tmp_path, monkeypatch):
    assert devices.list_visible_gpus(load_settings({})) == [
        "MIG-c6d4-1",
        "MIG-cba6-2",
        "GPU-1f2e-3",
    ]
    assert devices.list_visible_gpus(load_settings({"device": "cpu"})) == []
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(devices, "_DEVICE_DIRECTORY", tmp_path)
    for name in ("nvidia0", "nvidia2", "nvidiactl"):
        (tmp_path / name).touch()
    assert devices.list_visible_gpus(load_settings({})) == ["0", "1"]


@pytest.mark.usefixtures("mock_nvidia_smi")
@pytest.mark.parametrize(
    ("arguments", "expected_limit"), [([], "9"), (["--resources", "gpu=2"], "2")]
)
def test_gpu_resource_limit_is_the_slot_count_unless_the_user_sets_it(
    study, arguments, expected_limit
):
    (study.results_dir / "tables/signatures.csv").unlink()
    study.update_config(device="auto", jobs_per_gpu=3)
    output = study.run_snakemake("results/small/tables/signatures.csv", *arguments, "--cores", "16")
    assert re.search(r"Provided resources: gpu=\D*(\d+)", output)[1] == expected_limit


@requires_no_gpu
@pytest.mark.usefixtures("mock_nvidia_smi")
def test_unusable_gpu_fails_the_run_before_any_job_starts(study):
    records_before = study.list_computed_records()
    runs_before = set(study.results_dir.glob("runs/*"))
    line = study.update_config(device="auto", seeds=[1]).run_expecting_error("run")
    assert re.search(
        "cannot use the GPU of .*(driver for CUDA|for CPUs only).* set device to 'cpu'", line
    )
    assert study.list_computed_records() == records_before
    assert set(study.results_dir.glob("runs/*")) == runs_before
    assert study.read_curve().seed.tolist() == [0]


@requires_no_gpu
def test_gpus_profile_without_a_gpu_fails_with_an_explanation(study):
    study.update_config(seeds=[1])
    output = study.run_rotsig(
        "run", "signatures", "--profile", "profiles/gpus", expect_failure=True
    )
    assert "PyTorch cannot use the GPU" in output.splitlines()[-1]


@pytest.fixture
def mock_v100(monkeypatch):
    """A mock of torch.cuda that reports a V100 as usable."""
    return_values = {"init": None, "get_device_name": "Tesla V100", "get_device_capability": (7, 0)}
    return_values |= {"get_arch_list": ["sm_75", "sm_90"], "set_per_process_memory_fraction": None}
    for name, value in return_values.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    for flag in ("benchmark", "deterministic", "allow_tf32"):
        monkeypatch.setattr(torch.backends.cudnn, flag, flag != "deterministic")


@pytest.mark.usefixtures("mock_v100")
def test_unsupported_architecture_error_names_the_gpu_and_the_fix(monkeypatch):
    def raise_no_kernel_error(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging...")

    monkeypatch.setattr(torch, "ones", raise_no_kernel_error)
    with pytest.raises(
        RotsigError, match=r"built for sm_75 sm_90, fails on the Tesla V100 \(sm_70\).* older CUDA"
    ):
        initialize_device("cuda")


@pytest.mark.usefixtures("mock_v100")
def test_gpu_uses_no_cudnn_benchmarking_tf32_or_emulated_bfloat16(monkeypatch):
    ones, cudnn = torch.ones, torch.backends.cudnn
    monkeypatch.setattr(torch, "ones", lambda *shape, device: ones(*shape))
    device = initialize_device("cuda")
    assert (cudnn.benchmark, cudnn.deterministic, cudnn.allow_tf32) == (False, True, False)
    assert resolve_precision(device, "bfloat16") == "float32"
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    assert resolve_precision(device, "auto") == "bfloat16"


def test_out_of_memory_error_names_the_settings_to_lower():
    with pytest.raises(SystemExit, match=r"batch_size.*jobs_per_gpu"), exit_on_user_error():
        raise torch.OutOfMemoryError("CUDA out of memory")
