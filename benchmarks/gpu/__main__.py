"""Test and time one GPU, offline, and write one report: python -m benchmarks.gpu

Each stage is a process of its own, so a stage that fails, crashes or hangs stops no other.
"""

import platform
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from benchmarks.gpu.options import count_cores, create_parser
from rotsig.files import write_text_atomic

TIME_LIMIT_SECONDS = 470
DEADLINE_PLACEHOLDER = "{deadline}"  # Replaced by the Unix time at which the stage times out.
_RESERVED_TIME_FRACTION = 0.18
_LOG_LINE_COUNT = 40  # The report includes this many lines of a failed stage's stderr.


class Stage(NamedTuple):
    """A section of the report, and the arguments of the Python interpreter that produces it."""

    title: str
    arguments: list[str]


class StageResult(NamedTuple):
    title: str
    status: Literal["passed", "failed", "timed out"]
    seconds: float
    stdout: str
    stderr: str


def run_stage(stage: Stage, timeout_seconds: float) -> StageResult:
    """Run `stage` and capture its output. On a timeout, kill it and its descendants."""
    start_time, deadline = time.monotonic(), time.time() + timeout_seconds
    arguments = [
        str(deadline) if argument == DEADLINE_PLACEHOLDER else argument
        for argument in stage.arguments
    ]
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        process = psutil.Popen([sys.executable, "-u", *arguments], stdout=stdout, stderr=stderr)
        try:
            status = "failed" if process.wait(timeout_seconds) else "passed"
        except psutil.TimeoutExpired:
            status = "timed out"
            for descendant in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    descendant.kill()
            process.wait()
        stdout.seek(0)
        stderr.seek(0)
        seconds = time.monotonic() - start_time
        return StageResult(stage.title, status, seconds, stdout.read().strip(), stderr.read())


def format_report(results: list[StageResult]) -> str:
    """Return a Markdown report with a section per stage, including the stderr of failures."""
    sections = [f"# rotsig GPU test, {time.strftime('%Y-%m-%d')}"]
    for title, status, seconds, stdout, stderr in results:
        sections += [f"## {title}: {status} in {seconds:.0f} s", stdout]
        if status != "passed" and stderr:
            sections.append("\n".join(["```", *stderr.splitlines()[-_LOG_LINE_COUNT:], "```"]))
    # Remove local paths and the hostname, because users share the report.
    report = "\n\n".join(filter(None, sections)).replace(f"{Path.cwd()}/", "")
    report = report.replace(f"{Path.home()}/", "~/")
    return report.replace(f"GPU of {platform.node()}", "GPU") + "\n"


def run_phases(phases: list[list[Stage]], report_path: Path, time_limit_seconds: float) -> bool:
    """Run the stages of each phase concurrently, and rewrite the report after each phase.

    Each phase reserves `_RESERVED_TIME_FRACTION` of `time_limit_seconds` for each later phase.
    Return whether all stages passed.
    """
    deadline, results = time.monotonic() + time_limit_seconds, []
    for index, stages in enumerate(phases, 1):
        reserved_seconds = (len(phases) - index) * _RESERVED_TIME_FRACTION * time_limit_seconds
        timeout_seconds = deadline - time.monotonic() - reserved_seconds
        with ThreadPoolExecutor(len(stages)) as pool:
            for result in pool.map(run_stage, stages, [timeout_seconds] * len(stages)):
                print(f"{result.title}: {result.status} in {result.seconds:.0f} s", flush=True)
                results.append(result)
        write_text_atomic(report_path, format_report(results))
    return all(result.status == "passed" for result in results)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--output", type=Path, default=Path("results/gpu-test.md"))
    parser.add_argument("--time-limit", type=float, default=TIME_LIMIT_SECONDS, help="seconds")
    options = parser.parse_args()
    common_arguments = ["--device", options.device, *["--quick"] * options.quick]
    # On a CPU, the tests of captured steps run with a fake implementation of CUDA graphs.
    test_selection = ["-m", "gpu"] if options.device == "cuda" else ["-k", "replay and simclr"]
    worker_count = str(max(1, count_cores() // 4))
    pytest_arguments = ["-m", "pytest", "-q", "--tb=short", "-n", worker_count, *test_selection]
    # Collecting all of tests/ would need libraries that an offline machine may lack.
    test_paths = ["tests/acceleration/cuda/test_graphs.py", "tests/training/test_pretraining.py"]
    untimed_stages = [
        Stage("Machine", ["-m", "benchmarks.gpu.machine", *common_arguments]),
        Stage("CUDA tests", [*pytest_arguments, *test_paths]),
        Stage("Agreement with a CPU", ["-m", "benchmarks.gpu.agreement", *common_arguments]),
    ]
    phases = [untimed_stages]
    for suite in ["quick"] if options.quick else ["32px", "224px", "overnight"]:
        arguments = ["-m", "benchmarks.gpu.timings", suite, *common_arguments]
        arguments += ["--deadline", DEADLINE_PLACEHOLDER]
        phases.append([Stage(f"Timings, {suite}", arguments)])
    passed = run_phases(phases, options.output, options.time_limit)
    print(options.output)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
