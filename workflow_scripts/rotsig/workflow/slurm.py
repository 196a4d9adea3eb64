"""Corrects the job states that Snakemake's Slurm plugin sees, so no run hangs silently.

The plugin alone waits indefinitely for a job that Slurm has purged (after MinJobAge), that was
pre-empted or lost its node without being requeued, or that can never start. It also drops all
active jobs when a status query fails.
"""

import math
import re
import subprocess
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

_PURGED = "PURGED"  # not a Slurm state; the plugin keeps polling a state that it does not know
_INTERRUPTED_STATES = {"PREEMPTED", "NODE_FAIL", _PURGED}
_REQUIRED_CHECK_COUNT = 3  # consecutive equal observations before a job is failed or cancelled

# Pending reasons, from squeue(1) and Slurm's "Job Reason Codes". Any other may clear by itself.
_ROUTINE_REASON = re.compile("None|Priority|Resources|BeginTime|Cleaning|Prolog|WaitingForSched.*")
# Slurm has held the job, and does not release it.
_HELD_REASON = re.compile("BadConstraints|JobHoldMaxRequeue|.*failed.requeued.held")
# The request alone violates a limit, whatever else is running.
_LIMIT_REASON = re.compile(
    r"(Assoc|QOS)Max\w+Per(Job|Node)(Limit)?|QOSMin\w+|MaxMemPerLimit|(Account|QOS)NotAllowed"
)
# Either the request does not fit the partition, or nodes are down or drained.
_PARTITION_REASONS = {"PartitionConfig", "PartitionNodeLimit"}
_AVAILABLE_NODE_STATE = re.compile("(idle|mixed|allocated|completing|planned)[-+~]?")


class _QueueEntry(NamedTuple):
    """One job's row in the output of squeue."""

    state: str
    partitions: str = ""  # comma-separated
    time_limit: str = ""
    reason: str = ""


class JobMonitor:
    """Tracks Slurm jobs across status checks, to detect those that are lost or cannot start."""

    def __init__(self) -> None:
        self._observations: dict[str, tuple[object, int]] = {}
        self._reported_reasons: set[tuple[str, str]] = set()

    async def query_states(
        self,
        job_name: str,
        outputs: Mapping[str, Sequence[Path]],
        query_recorded_states: Callable[[], Awaitable[Mapping[str, str]]],
    ) -> dict[str, str]:
        """Return the states to give the plugin, by job id.

        Args:
            job_name: The Slurm job name that all jobs of this run have.
            outputs: The output files of each active job, by job id.
            query_recorded_states: The plugin's query. If it uses sacct, it knows purged jobs.
        """
        if (queue := _query_queue(job_name)) is None:
            return {}  # the plugin keeps polling a job that has no state
        recorded_states = await query_recorded_states() if outputs.keys() - queue.keys() else {}
        states = {}
        for job_id, paths in outputs.items():
            state = recorded_states.get(job_id, _PURGED).partition(" ")[0]  # CANCELLED by UID
            entry = queue.get(job_id, _QueueEntry(state))
            states[job_id] = self._resolve_state(job_id, entry, paths)
        return states

    def _resolve_state(self, job_id: str, entry: _QueueEntry, outputs: Sequence[Path]) -> str:
        """Return the state to give the plugin, and act on a job that is blocked."""
        if entry.state == _PURGED and outputs and all(map(Path.exists, outputs)):
            # Snakemake deletes outputs before a job starts, and every job writes its own last.
            return "COMPLETED"
        is_blocked = entry.state == "PENDING" and _is_unschedulable(entry)
        is_persistent = self._count_observations(job_id, entry, is_blocked) >= _REQUIRED_CHECK_COUNT
        if entry.state in _INTERRUPTED_STATES and is_persistent:
            return "FAILED"
        if is_blocked and is_persistent:
            if _run_command("scancel", job_id) is not None:
                _print_message(
                    f"Slurm job {job_id} can never start in {entry.partitions} ({entry.reason}), "
                    "so it is cancelled. Change the profile's resources."
                )
        elif entry.state == "PENDING" and not _reduce_time_limit(job_id, entry):
            self._report_reason(job_id, entry)
        return entry.state  # NODE_FAIL included: on seeing it, the plugin excludes the node

    def _count_observations(self, job_id: str, *observation: object) -> int:
        """Return the number of consecutive checks, this one included, with this `observation`."""
        previous, count = self._observations.get(job_id, (None, 0))
        count = count + 1 if observation == previous else 1
        self._observations[job_id] = observation, count
        return count

    def _report_reason(self, job_id: str, entry: _QueueEntry) -> None:
        """Print why a job is pending, unless the reason is routine or was already printed."""
        key = entry.partitions, entry.reason  # not per job: hundreds may wait for one reason
        if key not in self._reported_reasons and not _ROUTINE_REASON.fullmatch(entry.reason):
            self._reported_reasons.add(key)
            _print_message(f"Slurm job {job_id} is pending in {entry.partitions} ({entry.reason}).")


def _is_unschedulable(entry: _QueueEntry) -> bool:
    """Return whether a pending job cannot start unless its request or Slurm's settings change."""
    if _HELD_REASON.fullmatch(entry.reason):
        return True
    if "," in entry.partitions:  # the reason applies to only one of them
        return False
    if entry.reason in _PARTITION_REASONS:
        node_states = _query_partitions(entry.partitions, "%T")
        return bool(node_states) and all(map(_AVAILABLE_NODE_STATE.fullmatch, node_states))
    return bool(_LIMIT_REASON.fullmatch(entry.reason))


def _reduce_time_limit(job_id: str, entry: _QueueEntry) -> bool:
    """Lower a time limit that exceeds that of all the job's partitions; return whether it did.

    A shard that times out resumes from its last point when it is retried.
    """
    # Until the scheduler first considers such a job, its reason is PartitionConfig.
    if entry.reason not in {"PartitionTimeLimit", "PartitionConfig"}:
        return False
    limit = max(_query_partitions(entry.partitions, "%l"), key=_parse_seconds, default="infinite")
    if _parse_seconds(limit) >= _parse_seconds(entry.time_limit):
        return False
    if _run_command("scontrol", "update", f"JobId={job_id}", f"TimeLimit={limit}") is None:
        return False
    _print_message(
        f"Slurm job {job_id} now asks for {limit}, the most that {entry.partitions} allows."
    )
    return True


def _parse_seconds(duration: str) -> float:
    """Parse Slurm's [[days-]hours:]minutes:seconds. A word, such as UNLIMITED, is infinite."""
    if not duration[:1].isdigit():
        return math.inf
    fields = reversed(re.split("[-:]", duration))
    return sum(int(field) * unit for field, unit in zip(fields, (1, 60, 3600, 86400), strict=False))


def _query_partitions(partitions: str, field: str) -> list[str]:
    """Return the values of the sinfo format `field` for the comma-separated `partitions`."""
    output = _run_command("sinfo", "--noheader", f"--partition={partitions}", f"--format={field}")
    return (output or "").split()


def _query_queue(job_name: str) -> Mapping[str, _QueueEntry] | None:
    """Return the jobs that Slurm has not purged, by id, or None if squeue fails."""
    options = "--noheader", "--all", "--array", "--states=all", "--format=%i|%T|%P|%l|%r"
    if (output := _run_command("squeue", *options, f"--name={job_name}")) is None:
        return None
    rows = (line.split("|", 4) for line in output.splitlines())
    return {job_id: _QueueEntry(*fields) for job_id, *fields in rows if fields}


def _run_command(*command: str) -> str | None:
    """Return the command's output, or None if it fails. The next status check tries again."""
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=60)
    except (subprocess.SubprocessError, OSError):
        return None


def _print_message(message: str) -> None:
    print(f"rotsig: {message}", file=sys.stderr, flush=True)
