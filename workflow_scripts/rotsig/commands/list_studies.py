"""Listing the studies under ./results/ from their files alone, without their configs."""

import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from filelock import Timeout

from rotsig.errors import format_count
from rotsig.files import create_file_lock
from rotsig.planning.output_rules import REPORT_FILE
from rotsig.settings.shared import RESULTS_DIR


def list_studies() -> Iterator[str]:
    """Yield a line with each study's modification time, state and curve counts, oldest first."""
    directories = [
        directory
        for directory in RESULTS_DIR.glob("*/")
        if (directory / "curves").exists() or (directory / "points").exists()
    ]
    mtime_by_directory = {
        directory: max(path.stat().st_mtime for path in directory.glob("[!.]*"))
        for directory in directories
    }
    path_width = max((len(str(directory)) for directory in directories), default=0)
    for directory in sorted(directories, key=mtime_by_directory.__getitem__):
        curve_counts = Counter(
            path.relative_to(directory).parts[1] for path in directory.glob("curves/**/[!.]*.h5")
        )
        curve_text = ", ".join(
            f"{format_count(count, 'curve')} of {experiment_name}"
            for experiment_name, count in sorted(curve_counts.items())
        )
        state = _describe_state(directory)
        timestamp = time.strftime("%Y-%m-%d %H:%M", time.localtime(mtime_by_directory[directory]))
        yield f"{directory!s:<{path_width}}  {timestamp}  {state}; {curve_text or 'no curve yet'}"


def _describe_state(study_directory: Path) -> str:
    """Return "running", "report made" or "no report"."""
    if _is_running(study_directory):
        return "running"
    return "report made" if (study_directory / REPORT_FILE).exists() else "no report"


def _is_running(study_directory: Path) -> bool:
    """Return whether another process holds the study's lock."""
    try:
        with create_file_lock(study_directory / ".lock").acquire(blocking=False):
            return False
    except OSError as error:
        # Without write permission the lock cannot be tested, and the study counts as not running.
        return isinstance(error, Timeout)
