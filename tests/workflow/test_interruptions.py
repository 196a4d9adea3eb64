"""A run that is interrupted or rejected prints a one-line error and loses no points."""

import os
import signal
import subprocess
import time

import psutil
import pytest

import rotsig
from rotsig.config.loading import WORKFLOW_DIR
from study_harness import filter_progress_lines


def find_job_process(process):
    """Return the process of a running job of the workflow `process`."""
    children = psutil.Process(process.pid).children(recursive=True)
    return next(child for child in children if "rotsig.workflow.job_main" in child.cmdline())


@pytest.mark.parametrize(
    ("program", "send_signal", "expected_message"),
    [
        ("rotsig", lambda process: os.killpg(process.pid, signal.SIGINT), "stopped by Ctrl-C"),
        ("rotsig", lambda process: process.terminate(), "stopped by SIGTERM"),
        ("rotsig", lambda process: find_job_process(process).kill(), "ran out of memory"),
        ("snakemake", lambda process: os.killpg(process.pid, signal.SIGINT), "stopped by Ctrl-C"),
    ],
)
def test_interrupted_run_exits_promptly_with_a_one_line_message(
    hog, program, send_signal, expected_message
):
    hog.update_config(hog={"angles": {"step": 0.2}}, shard_size=2000)
    arguments = ["run"] if program == "rotsig" else ["-s", WORKFLOW_DIR / "Snakefile"]
    command = hog.prepare_command(program, *arguments, "--cores", "1")
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # Tests that run in the background inherit SIG_IGN for SIGINT.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, cwd=hog.directory, start_new_session=True, **options) as process:
        try:
            while len(hog.list_computed_records()) < 5:
                assert process.poll() is None
                time.sleep(0.02)
            job = find_job_process(process)
            send_signal(process)
            output = process.communicate(timeout=60)[0]
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode
    assert not job.is_running()
    assert 5 <= (record_count := len(hog.list_computed_records())) < 900, (
        "the shard kept running after the signal"
    )
    lines = filter_progress_lines(output)
    assert expected_message in lines[-1]
    assert "Finished points are kept; run the same command" in lines[-1]
    assert len(lines) == 1 if program == "rotsig" else "Error" not in output
    assert f"{record_count} of 1,800 points" in hog.run_rotsig("status")


def test_job_that_crashes_without_a_message_is_reported_with_its_signal(hog, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\nif 'merge' in sys.orig_argv: os.kill(os.getpid(), 14)"
    )
    python_path = f"{tmp_path}:{WORKFLOW_DIR / 'workflow_scripts'}"
    hog.update_config(hog={"angles": [30]})
    output = hog.run_rotsig(
        "run", expect_failure=True, env=os.environ | {"PYTHONPATH": python_path}
    )
    assert "SIGALRM" in output
    assert "Error in rule" not in output


@pytest.mark.parametrize("option", [["--cores", "abc"], ["--profile", "no/such"]])
def test_rerun_with_an_invalid_option_keeps_the_curve_and_its_points(hog, finished_hog, option):
    assert hog.run_expecting_error("rerun", "own", "hog", *option).endswith("Nothing was changed.")
    assert rotsig.read_curve(hog.results_dir / "curves/hog/own.h5").angle.tolist() == [30, 90]
    assert hog.list_computed_records() == finished_hog.list_computed_records()
