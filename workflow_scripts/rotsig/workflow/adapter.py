"""The adapter between a plan and the Snakefile. Nothing here loads torch.

The store, not Snakemake's metadata, determines what is up to date. A rule whose outputs the plan
finds stale gets one more input: a stamp file that is newer than any output. Each invocation has
its own stamp file, and its own directory under runs/ for the files that pass between its jobs.
"""

import atexit
import logging
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from snakemake.io import report

from rotsig.config.loading import load_settings, merge_configs
from rotsig.config.overrides import parse_override
from rotsig.config.schema import Settings
from rotsig.config.yaml_loader import read_config
from rotsig.data.preprocessed import read_manifest
from rotsig.data.sources import DownloadSource
from rotsig.errors import exit_on_user_error
from rotsig.execution.devices import REMOTE_JOB_ENV_VARIABLE, list_visible_gpus, require_usable_gpus
from rotsig.experiments import EXPERIMENTS
from rotsig.files import write_text_atomic
from rotsig.lazy import configure_gc
from rotsig.planning.forecast import format_forecast
from rotsig.planning.output_rules import TARGETS
from rotsig.planning.plan import MANIFEST_ENV_VARIABLE, Plan
from rotsig.planning.progress import get_cell_progress, get_curve_warnings
from rotsig.planning.study import lock_study
from rotsig.planning.study_name import LocalStudyName
from rotsig.workflow.launch import LAUNCH_REQUEST_KEY, LaunchRequest
from rotsig.workflow.log_filters import FailureFilter
from rotsig.workflow.signals import InterruptHandler, exit_on_interrupt
from rotsig.workflow.snakemake_internals import (
    SNAKEMAKE_LOGGER,
    SnakemakeInvocation,
    patch_slurm_plugin,
)

if TYPE_CHECKING:
    from snakemake.workflow import Workflow

    from rotsig.workflow.progress_monitor import ProgressMonitor

type Wildcards = Mapping[str, str]
type InputFunction = Callable[[Wildcards], list[str]]

# Forcing one of these rules merges every curve again, since a finished curve has no such job.
_UPSTREAM_RULES = {"gpu_shard", "cpu_shard", "prepared_array", "fetch_weights", "download"}
_STAMP_OFFSET_SECONDS = 10 * 365 * 86_400  # exceeds any clock skew between file systems


@dataclass(frozen=True)
class _DagState:
    """The state for input functions that is available only after the Snakefile is parsed."""

    is_dag_only: bool = False
    stale_files: Collection[Path] = ()
    obsolete_files: Collection[Path] = ()
    stamp_path: Path | None = None  # None if no file is stale


class WorkflowAdapter:
    """The paths, input functions and handlers of the Snakefile, which names this `adapter`.

    Rule files use no other Python object.
    """

    def __init__(self, config: dict[str, object], workflow: "Workflow") -> None:
        """Plan the study, or on a cluster node load the main process's plan.

        `config` and `workflow` are the Snakefile's globals. `config` is updated in place.
        """
        self._invocation = invocation = SnakemakeInvocation(workflow)
        self.exported_variables = configure_job_environment(workflow)
        self._request = LaunchRequest()
        self._dag_state: _DagState | None = None
        if invocation.is_main_process:
            with exit_on_user_error(), exit_on_interrupt():
                overrides = _read_overrides(invocation)
                if request_json := overrides.pop(LAUNCH_REQUEST_KEY, None):
                    self._request = LaunchRequest.model_validate_json(str(request_json))
                config.clear()  # Snakemake's version may have keys that it cannot sort, e.g. 2024
                config.update(overrides)
                settings = load_settings(overrides)
                plan = Plan.from_settings(settings, *_allocate_devices(settings, invocation))
        else:
            plan, self._dag_state = Plan.from_environment(), _DagState()
        self._plan, self._study = plan, plan.study
        self._is_planned_for_cluster = invocation.uses_remote_executor
        self._output_rules = {rule.name: rule for rule in plan.output_rules.named_rules}
        self._progress_monitor: ProgressMonitor | None = None

        self.results_directory = str(plan.study.directory)
        self.run_directory = f"{self.results_directory}/runs/{plan.manifest.run}"
        self.target_names = TARGETS
        self.output_rule_names = list(self._output_rules)
        self.gpus_per_shard = int(plan.study.settings.device != "cpu")
        # Regular expressions, for wildcard_constraints.
        self.curve_pattern = "|".join(map(re.escape, plan.study.cells))
        self.gpu_curve_pattern = _build_curve_pattern(uses_gpu=True)
        self.cpu_curve_pattern = _build_curve_pattern(uses_gpu=False)
        self.points_table_pattern = "|".join(plan.output_rules.points_table_rules) or "(?!)"

        self._plan_path = Path(self.run_directory, "plan.json")
        if invocation.is_main_process:
            os.environ[MANIFEST_ENV_VARIABLE] = str(self._plan_path.absolute())
            self.exported_variables.append(MANIFEST_ENV_VARIABLE)

    # Inputs and outputs of the rules.

    def get_download_markers(self, wildcards: Wildcards) -> list[str]:
        """Return the marker of the download that the prepared array `{directory}` needs, if any."""
        dataset, _, directory = self._plan.find_preprocessed_dataset(wildcards["directory"])
        source, is_dag_only = self._study.sources[dataset], self._configure_dag().is_dag_only
        if isinstance(source, DownloadSource) and (is_dag_only or not read_manifest(directory)):
            return [f"{self.run_directory}/downloads/{source.directory.name}.fetched"]
        return []

    def get_shard_inputs(self, wildcards: Wildcards) -> list[str]:
        """Return the manifests of a shard's arrays and weights, and any shard that it waits for."""
        cell, shard = self._study.cells[wildcards["curve"]], wildcards["shard"]
        names = [
            f"prepared/{path.name}.json"
            for path in self._study.get_preprocessed_directories(cell).values()
        ]
        if weights_path := self._study.get_weights_path(cell):
            names.append(f"weights/{weights_path.stem}.json")
        training_key = replace(cell, partner="").key
        if cell.partner and int(shard) in self._plan.pending_shards.get(training_key, []):
            names.append(f"{training_key}/{shard}.done")  # that shard trains the model
        return [f"{self.run_directory}/{name}" for name in names]

    def get_shard_markers(self, wildcards: Wildcards) -> list[str]:
        """Return the outputs of the pending shards of `{curve}`."""
        # A displayed DAG shows where a finished curve came from.
        default_indices = [0] if self._configure_dag().is_dag_only else []
        indices = self._plan.pending_shards.get(wildcards["curve"]) or default_indices
        return [f"{self.run_directory}/{wildcards['curve']}/{index}.done" for index in indices]

    def get_experiment_curves(self, wildcards: Wildcards) -> list[str]:
        """Return the curve files from which the points table of `{experiment}` is built."""
        rule = self._plan.output_rules.points_table_rules[wildcards["experiment"]]
        return list(map(str, self._plan.get_rule_paths(rule)[0]))

    def get_rule_inputs(self, rule_name: str) -> list[str]:
        """Return the input files of the output rule `rule_name`."""
        return list(map(str, self._plan.get_rule_paths(self._output_rules[rule_name])[0]))

    def get_rule_outputs(self, rule_name: str) -> list[str]:
        """Return the rule's outputs, with its PNG files flagged for Snakemake's --report."""
        rule = self._output_rules[rule_name]
        return [
            report(str(path), category=rule.experiments[0]) if path.suffix == ".png" else str(path)
            for path in self._plan.get_rule_paths(rule)[1]
        ]

    def request_stamp_if_stale(self, *output_patterns: str) -> InputFunction:
        """Return an input function that gives the stamp file if any of these outputs is stale."""

        def get_stamp(wildcards: Wildcards) -> list[str]:
            state = self._configure_dag()
            paths = (Path(pattern.format(**wildcards)) for pattern in output_patterns)
            is_stale = any(path in state.stale_files for path in paths)
            return [str(state.stamp_path)] if is_stale else []

        return get_stamp

    def request_targets(self, *target_names: str) -> InputFunction:
        """Return an input function that gives the files of these targets."""

        def get_target_files(_: Wildcards) -> list[str]:
            plan, state = self._plan, self._configure_dag()
            rules = (
                rule for name in target_names for rule in plan.output_rules.get_target_rules(name)
            )
            paths = [str(path) for rule in rules for path in plan.get_rule_paths(rule)[1]]
            if state.obsolete_files and not state.is_dag_only:
                paths.append(f"{self.run_directory}/tidied")
            return paths

        return get_target_files

    def _configure_dag(self) -> _DagState:
        """On the first call, complete the plan and configure Snakemake for it; return the result.

        Input functions call this, because Snakemake has no hook between parsing and the DAG.
        """
        if self._dag_state:
            return self._dag_state
        invocation, plan, study = self._invocation, self._plan, self._study
        if self._is_planned_for_cluster and not invocation.uses_remote_executor:
            # --jobs was given to the local executor.
            plan.split_into_shards(*_allocate_devices(study.settings, invocation))
        invocation.override_rerun_settings()
        settings, stale_files = invocation.dag_settings, plan.find_stale_files()
        obsolete_files = plan.find_obsolete_files(stale_files)
        if _UPSTREAM_RULES & settings.forcerun:
            stale_files.update(map(study.get_curve_path, study.cells.values()))
        if obsolete_files:  # `onstart` removes them, and is called only if a job runs
            targets = [*settings.targets, *settings.until]
            stale_files.update(Path(os.path.relpath(target)) for target in targets)
        if invocation.executes_jobs:
            if self._request.execution_marker:
                self._request.execution_marker.touch()
            lines = get_curve_warnings(study)
            if settings.forceall or settings.forcetargets or settings.forcerun:
                lines.append("Forcing rebuilds from the stored points; 'rotsig rerun' retrains.")
            print(*(f"rotsig: {line}\n" for line in lines), sep="", end="", file=sys.stderr)
        stamp_path = _create_stamp_file() if stale_files else None
        self._dag_state = _DagState(invocation.is_dag_only, stale_files, obsolete_files, stamp_path)
        return self._dag_state

    # Handlers. Snakemake calls none in a dry run, or if no job has to run.

    def start_run(self) -> None:
        """Lock the study, remove obsolete outputs, write plan.json and start showing progress."""
        invocation, plan, study = self._invocation, self._plan, self._study
        state, is_local = self._configure_dag(), not invocation.uses_remote_executor
        curve_keys = invocation.list_scheduled_wildcards("curve", "curve")
        shards = [
            (key, index) for key in sorted(curve_keys) for index in plan.pending_shards.get(key, [])
        ]
        uses_local_cpu = is_local and not list_visible_gpus(study.settings)
        core_count = invocation.local_core_count if uses_local_cpu else None
        with exit_on_user_error():
            if is_local and invocation.list_scheduled_wildcards("gpu_shard", "curve"):
                require_usable_gpus(study.settings)
            self._study_lock = lock_study(study.directory)  # held until the process exits
            if self._request.image_source:
                LocalStudyName(self._request.image_source, study.settings.name).reserve_name()
            plan.remove_obsolete_outputs(state.obsolete_files, curve_keys)
            open_shards = tuple(shards if core_count else ())
            snapshot = plan.manifest.model_copy(update={"open_shards": open_shards})
            write_text_atomic(self._plan_path, snapshot.model_dump_json())
            if state.stamp_path:
                os.utime(state.stamp_path, (0, 0))  # Snakemake rejects outputs older than an input
        interrupt_handler = InterruptHandler()
        interrupt_handler.install()
        logging.raiseExceptions = False  # on a full disk, Snakemake cannot write its own log
        SNAKEMAKE_LOGGER.filters.insert(0, FailureFilter(interrupt_handler))
        if shards:
            from rotsig.workflow.progress_monitor import ProgressMonitor

            progress = [
                get_cell_progress(study, cell)
                for key, cell in study.cells.items()
                if key in curve_keys or not plan.pending_shards.get(key)
            ]
            self._progress_monitor = monitor = ProgressMonitor(study, progress, interrupt_handler)
            for line in format_forecast(study, progress, len(shards), core_count):
                monitor.print_message(line)
            monitor.start()

    def stop_progress_monitor(self) -> None:
        if self._progress_monitor:
            self._progress_monitor.stop()

    def finish_run(self) -> None:
        """Cache the checksums of the new files, so that the next run need not read them."""
        self.stop_progress_monitor()
        Plan(self._plan.manifest).cache_checksums()


def configure_job_environment(workflow: "Workflow") -> list[str]:
    """Set up this process for starting jobs; every Snakefile calls this, on a compute node too.

    Returns:
        The names for the `envvars` directive, which passes variables to jobs that do not inherit
        the environment.
    """
    invocation = SnakemakeInvocation(workflow)
    configure_gc()
    # Jobs use this interpreter, whether or not its environment was activated.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    if invocation.is_remote_job:
        os.environ[REMOTE_JOB_ENV_VARIABLE] = "yes"
    if not invocation.is_main_process:
        return []
    patch_slurm_plugin()
    # Huge pages halve the time that a job's first steps spend touching new memory.
    os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
    # PYTHONPATH may decide which rotsig is imported.
    return [name for name in ("GLIBC_TUNABLES", "PYTHONPATH") if name in os.environ]


def _create_stamp_file() -> Path:
    """Create an empty file that is dated in the future, and is removed when this process exits.

    It is outside the study, so a dry run changes nothing there. Only local rules have it as input.
    """
    directory = tempfile.mkdtemp(prefix="rotsig-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    (path := Path(directory, "outputs-are-stale")).touch()
    timestamp = time.time() + _STAMP_OFFSET_SECONDS
    os.utime(path, (timestamp, timestamp))
    return path


def _build_curve_pattern(uses_gpu: bool) -> str:
    """Return a regular expression for the keys of the cells that do, or do not, use a GPU."""
    names = [
        name
        for name, experiment in EXPERIMENTS.items()
        if experiment.execution.uses_gpu == uses_gpu
    ]
    return f"({'|'.join(names)})/.+"


def _allocate_devices(
    settings: Settings, invocation: SnakemakeInvocation
) -> tuple[int | None, bool]:
    """Limit local GPU jobs, and return the plan's `cores` and `mixed_devices`."""
    if invocation.uses_remote_executor:
        return None, True
    core_count, gpus = invocation.local_core_count, list_visible_gpus(settings)
    if slot_count := len(gpus) * settings.jobs_per_gpu:
        invocation.set_default_resource_limit("gpu", slot_count)
        core_count = core_count and min(core_count, slot_count)
    return core_count, len(gpus) > 1


def _read_overrides(invocation: SnakemakeInvocation) -> dict[str, object]:
    """Parse Snakemake's --configfile and --config again, by rotsig's rules."""
    overrides: dict[str, object] = {}
    for path in invocation.config_settings.configfiles:
        overrides = merge_configs(overrides, read_config(Path(path)))
    # Snakemake has converted what looks like a number, so 007 would have become 7.
    arguments = {argument.partition("=")[0]: argument for argument in sys.argv}
    for key, value in (invocation.config_settings.config or {}).items():
        is_number = isinstance(value, int | float) and key in arguments
        overrides = merge_configs(
            overrides, parse_override(arguments[key]) if is_number else {key: value}
        )
    return overrides
