"""Tests that need root. `make test-slurm` runs them inside with_slurm.sh."""

import os
import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import rotsig
from rotsig.config.loading import WORKFLOW_DIR
from study_harness import Workspace, assert_same_points, write_images

pytestmark = pytest.mark.skipif(
    "ROTSIG_TEST_CLUSTER" not in os.environ, reason="run make test-slurm"
)


def run_slurm_command(*command):
    """Run a Slurm command and return its standard output."""
    return subprocess.check_output(command, text=True)


def create_long_study(directory, tiles):
    """Create a study of 180 records, which runs for long enough to be interrupted."""
    workspace = Workspace.create_small(directory, write_images(directory.parent / "images", tiles))
    return workspace.update_config(signatures={"methods": ["simclr"], "angles": {"step": 4}})


def wait_until(condition, process):
    """Poll until `condition()` is true; fail if `process` exits or 300 seconds pass first."""
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_for_points(workspace, process):
    wait_until(lambda: len(workspace.list_computed_records()) >= 3, process)


@pytest.fixture
def profile(tmp_path):
    """The arguments for the bundled Slurm profile, with partitions set and fast status checks."""
    text = (WORKFLOW_DIR / "profiles/slurm/config.yaml").read_text()
    polling_options = (
        "slurm-init-seconds-before-status-checks: 2\nseconds-between-status-checks: 2\n"
    )
    (directory := tmp_path / "profile").mkdir()
    (directory / "config.yaml").write_text(
        text.replace("# slurm_partition", "slurm_partition") + polling_options
    )
    return "--profile", directory


@pytest.fixture
def submitted_jobs():
    """A function that lists the rule, state and requested resources of this test's Slurm jobs."""

    def query_jobs():
        lines = run_slurm_command("scontrol", "-o", "show", "jobs").splitlines()
        return [
            dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines if "Comment=rule_" in line
        ]

    earlier_job_ids = {job["JobId"] for job in query_jobs()}
    fields = ["JobState", "Partition", "TresPerJob", "TimeLimit", "MinMemoryNode"]
    return lambda: [
        (re.match(r"rule_(prepared_array|\w+?_shard)", job["Comment"])[1], *map(job.get, fields))
        for job in query_jobs()
        if job["JobId"] not in earlier_job_ids
    ]


def test_sweep_equals_a_local_one_despite_preemption_and_a_partition_time_limit(
    tmp_path, tiles, profile, submitted_jobs
):
    cluster = create_long_study(tmp_path / "on the cluster", tiles)
    cluster.update_config(hog={"datasets": ["own"], "angles": [45], "image_size": 32})
    command = cluster.prepare_command(
        "snakemake", "signatures", "-s", WORKFLOW_DIR / "Snakefile", *profile
    )
    with subprocess.Popen(command, cwd=cluster.directory) as process:
        wait_for_points(cluster, process)
        (job_id,) = run_slurm_command("squeue", "--noheader", "--format=%i").split()
        run_slurm_command("scontrol", "update", f"JobId={job_id}", "Requeue=0")
        run_slurm_command("srun", "--partition=urgent", "--exclusive", "true")
        assert len(cluster.list_computed_records()) < 180, (
            "the shard finished before it was preempted"
        )
    assert process.returncode == 0
    assert len(cluster.list_computed_records()) == len(set(cluster.list_computed_records())) == 180
    cluster.run_rotsig("run", "hog", *profile)
    assert submitted_jobs() == [
        ("prepared_array", "COMPLETED", "cpu", None, "02:00:00", "8000M"),
        ("gpu_shard", "PREEMPTED", "gpu", None, "03:00:00", "16000M"),  # it requested four hours
        ("gpu_shard", "COMPLETED", "gpu", None, "03:00:00", "32000M"),
        ("prepared_array", "COMPLETED", "cpu", None, "02:00:00", "8000M"),  # it only verifies
        ("cpu_shard", "COMPLETED", "cpu", None, "02:00:00", "8000M"),
    ]

    local = Workspace(tmp_path, cluster.config)
    local.run_rotsig("run", "signatures", "hog")
    assert_same_points(cluster.read_curve(), local.read_curve())
    assert_same_points(
        *(
            rotsig.read_curve(workspace.results_dir / "curves/hog/own.h5")
            for workspace in (cluster, local)
        )
    )


def test_node_with_an_unusable_gpu_trains_nothing_and_check_reports_the_cause(
    tmp_path, tiles, profile, submitted_jobs
):
    cluster = create_long_study(tmp_path / "study", tiles).update_config(device="auto")
    (config_path := profile[1] / "config.yaml").write_text(
        config_path.read_text().replace("240", "60")
    )
    output = cluster.run_rotsig(
        "run", "signatures", *profile, "--retries", "0", expect_failure=True
    )
    assert "slurm_logs/rule_gpu_shard" in output
    assert submitted_jobs()[1:] == [
        ("gpu_shard", "FAILED", "gpu", "gres:gpu:1", "01:00:00", "16000M")
    ]
    assert not cluster.list_computed_records()
    (log_path,) = cluster.results_dir.glob("runs/**/0.log")
    assert "PyTorch cannot use the GPU" in log_path.read_text()

    check_output = cluster.run_rotsig("check", *profile, expect_failure=True)
    assert check_output.count("its locks hold") == 2
    assert "PyTorch cannot use the GPU" in check_output
    assert "ratio" in cluster.update_config(device="cpu").run_rotsig("check", *profile)
    assert [job[2:4] for job in submitted_jobs()[2:]] == [("gpu", "gres:gpu:1"), ("gpu", None)]


def test_full_disk_is_reported_and_loses_no_points(tmp_path, tiles):
    workspace = create_long_study(tmp_path / "study", tiles)
    (points_directory := workspace.results_dir / "points").mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16k", "none", points_directory], check=True)
    try:
        assert "the disk is full" in workspace.run_rotsig("run", "signatures", expect_failure=True)
        saved_records = workspace.list_computed_records()
        assert 3 < len(saved_records) < 180
        subprocess.run(["mount", "-o", "remount,size=1m", points_directory], check=True)
        workspace.run_rotsig("run", "signatures")
        assert (
            len(workspace.list_computed_records())
            == len(set(workspace.list_computed_records()) | set(saved_records))
            == 180
        )
    finally:
        subprocess.run(["umount", points_directory], check=True)


def test_full_disk_during_merging_is_reported_in_one_line(hog):
    (curves_directory := hog.results_dir / "curves").rename(hog.results_dir / "elsewhere")
    curves_directory.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "none", curves_directory], check=True)
    try:
        assert "the disk is full" in hog.run_expecting_error("run")
    finally:
        subprocess.run(["umount", curves_directory], check=True)


def test_status_works_on_a_read_only_directory(hog):
    hog.update_config(hog={"angles": [10, 30]})
    for lock_path in hog.results_dir.glob("points/**/*.lock"):
        lock_path.unlink()
    subprocess.run(["mount", "--bind", "-o", "ro", hog.results_dir, hog.results_dir], check=True)
    try:
        assert "1 of 2 points" in hog.run_rotsig("status")
    finally:
        subprocess.run(["umount", hog.results_dir], check=True)


@contextmanager
def start_run(workspace, *arguments, env=None):
    """Start `rotsig run` without retries, and yield its process and the path of its log."""
    command = workspace.prepare_command("rotsig", "run", *arguments, "--retries", "0")
    with (log_path := workspace.directory / "run.log").open("w") as file:
        process = subprocess.Popen(
            command, cwd=workspace.directory, stdout=file, stderr=file, env=env
        )
    try:
        yield process, log_path
    finally:
        process.kill()
        process.wait()


def set_node_state(state):
    run_slurm_command("scontrol", "update", "NodeName=localhost", f"State={state}", "Reason=test")


def test_job_waits_while_a_node_is_drained_and_is_cancelled_if_it_still_cannot_fit(hog, profile):
    hog.update_config(hog={"angles": [10]})
    too_many_cpus = "--set-resources", "prepared_array:cpus_per_task=16"
    with start_run(hog, "hog", *profile, *too_many_cpus) as (process, log_path):
        set_node_state("DRAIN")
        try:
            wait_until(lambda: "(PartitionConfig)" in log_path.read_text(), process)
            assert run_slurm_command("squeue", "--noheader", "--format=%T").split() == ["PENDING"]
        finally:
            set_node_state("RESUME")
        assert process.wait(timeout=240) != 0
    assert log_path.read_text().count("is pending in cpu (PartitionConfig)") == 1
    assert "can never start in cpu (PartitionConfig)" in log_path.read_text()


def test_failed_node_is_excluded_and_its_job_fails(tmp_path, tiles, profile):
    (sacct := tmp_path / "sacct").write_text(
        "#!/bin/sh\ncase $* in *nodelist*) echo localhost; esac"
    )
    sacct.chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    workspace = create_long_study(tmp_path / "study", tiles)
    arguments = "signatures", *profile, "--set-resources", "gpu_shard:runtime=60"
    with start_run(workspace, *arguments, env=environment) as (process, log_path):
        wait_for_points(workspace, process)
        (job_id,) = run_slurm_command("squeue", "--noheader", "--format=%i").split()
        run_slurm_command("scontrol", "update", f"JobId={job_id}", "Requeue=0")
        set_node_state("DOWN")
        try:
            assert process.wait(timeout=240) != 0
        finally:
            set_node_state("RESUME")
    assert "excluded from subsequent submissions: localhost" in log_path.read_text()


def test_jobs_that_slurm_purges_between_status_checks_succeed(hog, profile):
    hog.update_config(hog={"angles": [10]})
    original_config = (slurm_conf := Path("/etc/slurm/slurm.conf")).read_text()
    slurm_conf.write_text(original_config.replace("MinJobAge=7200", "MinJobAge=2"))
    intervals = "--slurm-init-seconds-before-status-checks", "25"
    try:
        run_slurm_command("scontrol", "reconfigure")
        with start_run(hog, "hog", *profile, *intervals) as (process, log_path):
            assert process.wait(timeout=180) == 0, log_path.read_text()
    finally:
        slurm_conf.write_text(original_config)
        run_slurm_command("scontrol", "reconfigure")
    assert rotsig.read_curve(hog.results_dir / "curves/hog/own.h5").angle.tolist() == [10]
