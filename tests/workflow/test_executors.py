"""Detection of local and remote executors, and jobs that do not inherit the environment."""

import json
import os
import re

import pytest

from rotsig.config.loading import WORKFLOW_DIR
from study_harness import TINY_ENCODER, assert_same_points
from warm import server

pytestmark = pytest.mark.slow

SLURM_PROFILE = ["--profile", WORKFLOW_DIR / "profiles/slurm"]
# Every job's Python imports this, and records the variables that it started with.
RECORD_ENVIRONMENT_SCRIPT = """
import json, os, sys
if sys.orig_argv[1] == "-Pm":
    with open("environments.jsonl", "a") as file:
        print(json.dumps([sys.orig_argv[2:4], dict(os.environ)]), file=file)
"""


@pytest.fixture(params=["cores and jobs", "jobs", "profile"])
def local_arguments(request, tmp_path):
    """Ways to give --jobs to the local executor."""
    (tmp_path / "config.yaml").write_text("cores: 8\njobs: 8\n")
    return {
        "cores and jobs": ["--cores", "8", "--jobs", "8"],
        "jobs": ["--jobs", "8"],
        "profile": ["--profile", tmp_path],
    }[request.param]


@pytest.fixture
def gpu_environment():
    """One visible GPU, which does not exist."""
    return server.get_environment() | {"CUDA_VISIBLE_DEVICES": "99"}


@pytest.fixture
def cluster_options(tmp_path):
    """The arguments and environment for a scheduler whose jobs start with no variables."""
    profile = {
        "executor": "cluster-generic",
        "cluster-generic-submit-cmd": "env -i /bin/sh -c '/bin/sh \"$0\" >&2; echo $$'",
        "jobs": 2,
        "cores": 1,
        "seconds-between-status-checks": 1,
    }
    (tmp_path / "config.yaml").write_text(json.dumps(profile))
    (tmp_path / "sitecustomize.py").write_text(RECORD_ENVIRONMENT_SCRIPT)
    python_path = [tmp_path, WORKFLOW_DIR / "workflow_scripts", os.environ.get("PYTHONPATH")]
    environment = {"PYTHONPATH": os.pathsep.join(map(str, filter(None, python_path)))}
    return ["--profile", tmp_path], os.environ | environment


def count_shards(workspace, *arguments):
    """Return the number of gpu_shard jobs that a dry run with `arguments` lists."""
    output = workspace.run_snakemake("signatures", "--dry-run", *arguments)
    return int(re.search(r"^gpu_shard +(\d+)", output, re.MULTILINE)[1])


def read_job_environment(workspace, module, argument_prefix=""):
    """Return the variables of the first job of `module` whose first argument has the prefix."""
    lines = (workspace.directory / "environments.jsonl").read_text().splitlines()
    return next(
        variables
        for (job_module, job_argument), variables in map(json.loads, lines)
        if job_module == module and job_argument.startswith(argument_prefix)
    )


def test_local_run_with_jobs_limits_gpu_jobs(study, local_arguments, gpu_environment):
    (study.results_dir / "tables/signatures.csv").unlink()
    study.update_config(device="auto", jobs_per_gpu=3)
    target = "results/small/tables/signatures.csv"
    output = study.run_snakemake(target, *local_arguments, env=gpu_environment)
    assert re.findall(r"Provided resources: gpu=\D*(\d+)", output) == ["3"]


def test_local_run_with_jobs_checks_the_gpu_before_any_job(study, local_arguments, gpu_environment):
    earlier_runs = set(study.results_dir.glob("runs/*"))
    study.update_config(device="auto", seeds=[1])
    output = study.run_rotsig("run", *local_arguments, env=gpu_environment, expect_failure=True)
    assert "PyTorch cannot use the GPU" in output
    assert set(study.results_dir.glob("runs/*")) == earlier_runs


def test_dry_run_splits_shards_as_its_executor_would(study, local_arguments):
    study.update_config(seeds=[1, 2, 3], signatures={"methods": ["simclr"]})
    assert count_shards(study, *local_arguments) == 1
    assert count_shards(study, *SLURM_PROFILE) == 3  # one per seed


def test_local_rerun_with_jobs_is_not_planned_for_a_cluster(study, tmp_path):
    (tmp_path / "config.yaml").write_text("cores: 2\njobs: 2\n")
    earlier_plans, expected = set(study.results_dir.glob("runs/*/plan.json")), study.read_curve()
    study.run_rotsig(
        "rerun", "own", TINY_ENCODER, "simclr", "--angles", "45", "--profile", tmp_path
    )
    (path,) = set(study.results_dir.glob("runs/*/plan.json")) - earlier_plans
    assert json.loads(path.read_text())["mixed_devices"] is False
    assert_same_points(study.read_curve(), expected)


@pytest.mark.parametrize("is_remote", [False, True])
def test_check_has_a_gpu_to_itself_only_on_a_cluster(study, tmp_path, cluster_options, is_remote):
    arguments, environment = cluster_options
    if not is_remote:
        (tmp_path / "config.yaml").write_text("cores: 2\njobs: 2\n")
    # The missing GPU ends the check early.
    study.update_config(device="cuda")
    environment |= {"CUDA_VISIBLE_DEVICES": ""}
    output = study.run_rotsig("check", *arguments, env=environment, expect_failure=True)
    assert output.count("its locks hold") == 2
    assert ("ROTSIG_ON_A_NODE" in read_job_environment(study, "rotsig.commands.check")) == is_remote


def test_jobs_run_without_inheriting_the_environment(study, cluster_options):
    arguments, environment = cluster_options
    environment |= {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=0", "NOT_EXPORTED": "1"}
    study.update_config(seeds=[0, 1]).run_rotsig("run", "signatures", *arguments, env=environment)
    assert study.read_curve().seed.tolist() == [0, 1]
    variables = read_job_environment(study, "rotsig.workflow.job_main", "shard")
    assert "NOT_EXPORTED" not in variables
    assert variables["ROTSIG_ON_A_NODE"]
    assert variables["GLIBC_TUNABLES"] == "glibc.malloc.hugetlb=0"
