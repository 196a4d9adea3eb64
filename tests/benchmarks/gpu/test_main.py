"""Failure isolation between the stages of `make test-gpu`. CI also runs the command itself."""

import psutil

from benchmarks.gpu.__main__ import Stage, run_phases

HANGING_SCRIPT = """
import subprocess, sys
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
print("child", child.pid)
child.wait()
"""


def test_crash_or_timeout_of_one_stage_does_not_abort_other_stages(tmp_path):
    phases = [
        [
            Stage("Crash", ["-c", "print('partial row'); 1 / 0"]),
            Stage("Hang", ["-c", HANGING_SCRIPT]),
        ],
        [Stage("Last", ["-c", "print('last row')"])],
    ]
    report_path = tmp_path / "report.md"
    assert not run_phases(phases, report_path, time_limit_seconds=10)
    report = report_path.read_text()
    for expected in ["Crash: failed", "partial row", "ZeroDivisionError", "Hang: timed out"]:
        assert expected in report
    assert "Last: passed" in report
    assert report.endswith("last row\n")
    child_pid = int(report.partition("child ")[2].split()[0])
    assert not psutil.pid_exists(child_pid) or psutil.Process(child_pid).status() == "zombie"
