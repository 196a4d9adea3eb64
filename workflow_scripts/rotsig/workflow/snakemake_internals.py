"""Every use of Snakemake that its documentation does not cover, each with the reason for it.

pyproject.toml bounds the versions of Snakemake and its Slurm plugin because of this module. Before
raising a bound, run tests/workflow and `make test-slurm`.
"""

import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from snakemake.settings.enums import RerunTrigger

from rotsig.workflow.slurm import JobMonitor

if TYPE_CHECKING:
    from snakemake.settings.types import ConfigSettings, DAGSettings
    from snakemake.workflow import Workflow
    from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

# A logger plugin is active only under --logger, which a Snakefile cannot set, and cannot suppress
# the records of Snakemake's console handler without replacing it. So filters go on this logger.
SNAKEMAKE_LOGGER = logging.getLogger("snakemake.logging")
# These messages have no LogEvent of their own, so only their text identifies them.
REDUNDANT_MESSAGE_PREFIXES = (
    "Exiting because a job execution failed",
    "WorkflowError:\nAt least one job did not complete",
    "Cannot restore ",  # a failed job's update() output that did not exist before
    "Ignore corrupted or currently written metadata",
)


class SnakemakeInvocation:
    """How Snakemake was invoked, read from the Snakefile's `workflow` object.

    The settings dataclasses are public, as arguments of `snakemake.api`. But under the `snakemake`
    command a Snakefile has no documented way to read them. Snakemake sets the DAG and execution
    settings after parsing, so members marked "after parsing" need an input function or a handler.
    """

    def __init__(self, workflow: "Workflow") -> None:
        self._workflow = workflow

    @property
    def is_main_process(self) -> bool:
        """False in the Snakemake process that runs one submitted job."""
        return self._workflow.is_main_process

    @property
    def is_remote_job(self) -> bool:
        return self._workflow.remote_exec

    @property
    def config_settings(self) -> "ConfigSettings":
        """--configfile and --config. The `config` global has them merged by other rules."""
        return self._workflow.config_settings

    @property
    def dag_settings(self) -> "DAGSettings":
        """The targets, and what is forced (after parsing)."""
        return self._workflow.dag_settings

    @property
    def is_dag_only(self) -> bool:
        """Whether the DAG is only displayed, as by --rulegraph or --report (after parsing)."""
        return not self._workflow.execution_settings

    @property
    def executes_jobs(self) -> bool:
        """False in a dry run too (after parsing). `onstart` is skipped if no job has to run."""
        return not self.is_dag_only and not self._workflow.dryrun

    @property
    def local_core_count(self) -> int | None:
        """The lower of --cores and --jobs. `workflow.cores` ignores the latter."""
        settings = self._workflow.resource_settings
        return min(filter(None, [settings.cores, settings.nodes]), default=None)

    @property
    def uses_remote_executor(self) -> bool:
        """Whether jobs go to a cluster, or would if this were not a dry run.

        During parsing the value is provisional: every remote executor requires --jobs, but the
        local one accepts it too.
        """
        workflow = self._workflow
        if not workflow.resource_settings.nodes:
            return False
        if not workflow.executor_plugin:
            return True
        if workflow.dryrun or workflow.touch:
            # These replace the requested executor. A remote one leaves use_threads set.
            return workflow.execution_settings.use_threads
        return workflow.non_local_exec

    def set_default_resource_limit(self, resource: str, limit: int) -> None:
        """Act as `--resources resource=limit`, unless that was given.

        No directive sets a limit, and a profile cannot depend on the machine or the config.
        """
        if resource not in self._workflow.global_resources:
            self._workflow.register_resource(resource, limit)

    def override_rerun_settings(self) -> None:
        """Act as `--rerun-triggers mtime --rerun-incomplete` (after parsing).

        No directive sets these. A bundled profiles/default could, but --workflow-profile or a
        profiles/default in the working directory would replace it.
        """
        self.dag_settings.rerun_triggers = {RerunTrigger.MTIME}
        self.dag_settings.force_incomplete = True

    def list_scheduled_wildcards(self, rule_name: str, wildcard: str) -> set[str]:
        """Return the values of `wildcard` in the jobs of `rule_name` that will run (in `onstart`).

        Before jobs start, log events give only the number of jobs of each rule.
        """
        jobs = self._workflow.dag.needrun_jobs()
        return {job.wildcards[wildcard] for job in jobs if job.rule.name == rule_name}


def patch_slurm_plugin() -> None:
    """Replace the plugin's status query, for which it has no hook, by that of a JobMonitor."""
    import snakemake_executor_plugin_slurm as plugin

    check_active_jobs, query_job_status = plugin.Executor.check_active_jobs, plugin.query_job_status
    monitor = JobMonitor()

    def check_jobs(
        executor: plugin.Executor, active_jobs: Sequence["SubmittedJobInfo"]
    ) -> AsyncIterator["SubmittedJobInfo"]:
        async def query_states(*arguments: object) -> tuple[dict[str, str], float]:
            """Return the states by job id, and a duration that the plugin only logs."""

            async def query_recorded_states() -> Mapping[str, str]:
                return (await query_job_status(*arguments))[0] or {}

            outputs = {job.external_jobid: list(map(Path, job.job.output)) for job in active_jobs}
            return await monitor.query_states(executor.run_uuid, outputs, query_recorded_states), 0

        plugin.query_job_status = query_states
        return check_active_jobs(executor, active_jobs)

    plugin.Executor.check_active_jobs = check_jobs
