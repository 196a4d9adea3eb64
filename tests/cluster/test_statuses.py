"""The real plugin's status checks, against mock Slurm commands. These need no Slurm and no root."""

import asyncio
import re
from collections import defaultdict
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import snakemake_executor_plugin_slurm as plugin
import yaml

from rotsig.config.loading import WORKFLOW_DIR
from rotsig.workflow.snakemake_internals import patch_slurm_plugin

PROFILE = yaml.safe_load((WORKFLOW_DIR / "profiles/slurm/config.yaml").read_text())
# Logs its call, and prints the rows of the file NAME.rows in the requested --format.
MOCK_COMMAND = """#!/bin/bash
directory=${0%/*} name=${0##*/}
echo "$name $*" >> "$directory/calls"
[[ $* =~ nodelist ]] && echo node7 && exit
[ -e "$directory/$name.fails" ] && exit 1
[[ $* =~ --format=([^ ]+) ]] && [ -e "$directory/$name.rows" ] || exit 0
format=${BASH_REMATCH[1]/JobIdRaw,State/%i|%T}
while IFS=';' read -r i T P l r; do
  line=$format
  for field in i T P l r; do line=${line//%$field/${!field}}; done
  echo "$line"
done < "$directory/$name.rows"
"""


class MockCluster:
    """An executor of the plugin whose Slurm commands print what a test sets."""

    def __init__(self, directory):
        self.directory, self.results = directory, {}
        for name in ("squeue", "sinfo", "sacct", "scontrol", "scancel"):
            (directory / name).write_text(MOCK_COMMAND)
            (directory / name).chmod(0o755)
        self.settings = plugin.ExecutorSettings(
            **{
                key.removeprefix("slurm-").replace("-", "_"): value
                for key, value in PROFILE.items()
                if key.startswith("slurm-")
            }
        )
        # The constructor would start a polling thread.
        self.executor = executor = plugin.Executor.__new__(plugin.Executor)
        executor.workflow = SimpleNamespace(executor_settings=self.settings)
        executor.logger, executor.status_rate_limiter = Mock(), nullcontext()
        executor.report_job_success = lambda job: self.record_result(job, "succeeded")
        executor.report_job_error = lambda job, **_: self.record_result(job, "failed")
        executor.next_seconds_between_status_checks = PROFILE.get(
            "seconds-between-status-checks", 10
        )
        executor.run_uuid, executor._failed_nodes = "run", set()
        executor._preemption_warning, executor._status_query_cycle_rows = False, []
        for counter in ("calls", "failures", "total_seconds", "min_seconds", "max_seconds"):
            setattr(executor, f"_status_query_{counter}", 0)
        self.active_jobs = []
        self.submit_job("1")

    def submit_job(self, job_id):
        job = SimpleNamespace(output=[str(self.directory / f"{job_id}.done")])
        aux = defaultdict(lambda: self.directory / "slurm.log")
        self.active_jobs.append(SimpleNamespace(external_jobid=job_id, job=job, aux=aux))

    def record_result(self, job, result):
        self.results[job.external_jobid] = result

    def set_rows(self, command, *rows):
        """Set the output of `command`. Each row is "job_id;state;partitions;time_limit;reason"."""
        (self.directory / f"{command}.rows").write_text("".join(f"{row}\n" for row in rows))

    def set_partition(self, *node_states):
        """Make sinfo report a partition with no time limit whose nodes have `node_states`."""
        self.set_rows("sinfo", *(f";{state};;infinite;" for state in node_states))

    def check_status(self, state, reason="None", partitions="gpu", count=1):
        """Run `count` status checks with every job in `state`, or purged if that is None."""
        job_ids = [job.external_jobid for job in self.active_jobs if state]
        self.set_rows(
            "squeue", *(f"{job_id};{state};{partitions};4:00:00;{reason}" for job_id in job_ids)
        )

        async def collect_active_jobs():
            return [job async for job in self.executor.check_active_jobs(self.active_jobs)]

        for _ in range(count):
            self.active_jobs = asyncio.run(collect_active_jobs())

    def get_calls(self, prefix):
        """Return the logged Slurm command lines that start with `prefix`."""
        calls = (self.directory / "calls").read_text().splitlines()
        return [call for call in calls if call.startswith(prefix)]


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(plugin, "get_min_job_age", lambda: 300)
    monkeypatch.setattr(plugin, "is_query_tool_available", lambda _: True)
    # Setting these to themselves has monkeypatch undo the patch after the test.
    monkeypatch.setattr(plugin, "query_job_status", plugin.query_job_status)
    monkeypatch.setattr(plugin.Executor, "check_active_jobs", plugin.Executor.check_active_jobs)
    patch_slurm_plugin()
    return MockCluster(tmp_path)


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        (["NODE_FAIL"] * 3, {"1": "failed"}),
        (["RUNNING", *["PREEMPTED"] * 3], {"1": "failed"}),
        (["RUNNING", None, None, None], {"1": "failed"}),
        ([None, None, None], {"1": "failed"}),
        (["NODE_FAIL", "PENDING", "PREEMPTED", "PREEMPTED", "RUNNING"], {}),
    ],
)
def test_interrupted_job_fails_unless_it_is_requeued(cluster, states, expected):
    for state in states:
        assert cluster.results == {}
        cluster.check_status(state)
    assert cluster.results == expected


def test_failed_node_is_excluded(cluster):
    cluster.check_status("NODE_FAIL")
    assert cluster.executor._failed_nodes == {"node7"}


@pytest.mark.parametrize(
    ("reason", "partitions", "node_states"),
    [
        ("PartitionNodeLimit", "gpu", ["idle", "drained"]),
        ("PartitionNodeLimit", "gpu", ["idle*"]),
        ("PartitionNodeLimit", "gpu", []),
        ("PartitionConfig", "gpu", ["down", "mixed"]),
        ("PartitionDown", "gpu", ["idle"]),
        ("InvalidAccount", "gpu", ["idle"]),
        ("InvalidQOS", "gpu", ["idle"]),
        ("JobHeldUser", "gpu", ["idle"]),
        ("QOSMaxJobsPerUserLimit", "gpu", ["idle"]),
        ("QOSMaxNodePerUserLimit", "gpu", ["idle"]),
        ("AssocGrpGRES", "gpu", ["idle"]),
        ("AccountNotAllowed", "gpu,shared", ["idle"]),
        ("QOSMaxWallDurationPerJobLimit", "gpu,long", ["idle"]),
    ],
)
def test_job_that_could_still_start_waits_and_its_reason_is_printed_once(
    cluster, capsys, reason, partitions, node_states
):
    cluster.submit_job("2")
    cluster.set_partition(*node_states)
    cluster.check_status("PENDING", reason, partitions, count=5)
    assert cluster.get_calls("scancel") == []
    expected = f"rotsig: Slurm job 1 is pending in {partitions} ({reason}).\n"
    assert capsys.readouterr().err == expected


def test_routine_wait_is_not_reported(cluster, capsys):
    cluster.check_status("PENDING", "Priority", count=4)
    assert (cluster.get_calls("scancel"), capsys.readouterr().err) == ([], "")


@pytest.mark.parametrize(
    "reason",
    [
        "PartitionNodeLimit",
        "PartitionConfig",
        "QOSMaxWallDurationPerJobLimit",
        "AssocMaxMemPerNode",
        "QOSMinGRES",
        "MaxMemPerLimit",
        "AccountNotAllowed",
        "QOSNotAllowed",
        "BadConstraints",
        "JobHoldMaxRequeue",
        "launch failed requeued held",
    ],
)
def test_job_that_can_never_start_is_cancelled_at_the_third_check(cluster, capsys, reason):
    cluster.set_partition("idle", "allocated")
    cluster.check_status("PENDING", reason, count=2)
    assert cluster.get_calls("scancel") == []
    cluster.check_status("PENDING", reason)
    assert cluster.get_calls("scancel") == ["scancel 1"]
    assert f"job 1 can never start in gpu ({reason})" in capsys.readouterr().err


def test_job_is_not_cancelled_for_a_stale_reason_when_its_nodes_return(cluster):
    cluster.set_partition("drained")
    cluster.check_status("PENDING", "PartitionNodeLimit", count=4)
    cluster.set_partition("idle")
    cluster.check_status("PENDING", "PartitionNodeLimit")
    assert cluster.get_calls("scancel") == []


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        (["30:00", "3:00:00"], ["scontrol update JobId=1 TimeLimit=3:00:00"]),
        (["3:00:00", "1-00:00:00"], []),
        (["3:00:00", "infinite"], []),
        ([], []),
    ],
)
@pytest.mark.parametrize("reason", ["PartitionTimeLimit", "PartitionConfig"])
def test_time_limit_is_reduced_only_if_no_partition_allows_it(cluster, reason, limits, expected):
    cluster.set_rows("sinfo", *(f";idle;;{limit};" for limit in limits))
    cluster.check_status("PENDING", reason, "short,long")
    assert (cluster.get_calls("scontrol update"), cluster.get_calls("scancel")) == (expected, [])


@pytest.mark.parametrize("status_command", ["squeue", "sacct"])
@pytest.mark.parametrize("earlier_states", [[], ["RUNNING"]])
def test_purged_job_succeeds_if_its_outputs_exist(cluster, status_command, earlier_states):
    cluster.settings.status_command = status_command
    (cluster.directory / "sacct.fails").touch()
    for state in earlier_states:
        cluster.check_status(state)
    (cluster.directory / "1.done").touch()
    cluster.check_status(None)
    assert cluster.results == {"1": "succeeded"}


def test_accounting_gives_the_state_of_a_purged_job(cluster):
    cluster.settings.status_command = "sacct"
    cluster.set_rows("sacct", "1;CANCELLED by 1000;;;")
    cluster.check_status(None)
    assert cluster.results == {"1": "failed"}


def test_job_stays_active_while_the_controller_is_unreachable(cluster):
    (marker := cluster.directory / "squeue.fails").touch()
    cluster.check_status("RUNNING", count=4)
    marker.unlink()
    cluster.check_status("COMPLETED")
    assert cluster.results == {"1": "succeeded"}


def test_manual_gives_the_longest_interval_between_status_checks(cluster):
    intervals = []
    while len(intervals) == len(set(intervals)):
        cluster.check_status("RUNNING")
        intervals.append(cluster.executor.next_seconds_between_status_checks)
    manual = " ".join((WORKFLOW_DIR / "docs/cluster.md").read_text().split())
    assert re.findall(r"checks are up to (\d+) seconds apart", manual) == [str(max(intervals))]
