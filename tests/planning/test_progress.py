"""Progress lines and the estimate of the remaining time."""

from rotsig.planning.progress import CellProgress, format_progress
from study_harness import get_first_cell


def test_timings_of_one_experiment_are_not_extrapolated_to_an_untimed_experiment():
    slow_cell = get_first_cell("pretexts", {"pretexts": {"datasets": ["digits"]}})
    cell_progress = [
        CellProgress(slow_cell, completed_count=1, seconds_per_point=600, active_job_count=1),
        CellProgress(get_first_cell("hog"), completed_count=0),
    ]
    assert format_progress(cell_progress) == "1 of 75 points, at least 20 min left with 1 running"
