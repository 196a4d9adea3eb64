"""The progress display of a run: a live bar on a terminal, and plain lines otherwise."""

import atexit
import sys
import threading
import time
from collections.abc import Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from rotsig.data.preprocessed import read_manifest
from rotsig.planning.progress import CellProgress, format_progress, get_cell_progress
from rotsig.planning.study import Study
from rotsig.workflow.signals import InterruptHandler

_POLL_INTERVAL_SECONDS = 0.5
# Without a terminal, the seconds between lines of one stage: if points were completed, and if not.
_MIN_LOG_INTERVAL_SECONDS = 10
_MAX_LOG_INTERVAL_SECONDS = 60


class ProgressMonitor:
    """Displays progress from a thread that polls the journals, so jobs may run on any host."""

    def __init__(
        self,
        study: Study,
        cell_progress: Sequence[CellProgress],
        interrupt_handler: InterruptHandler,
    ) -> None:
        self.study = study
        self.cell_progress = cell_progress
        self._interrupt_handler = interrupt_handler
        self.unfinished_cells = [
            progress.cell
            for progress in cell_progress
            if progress.completed_count < progress.cell.point_count
        ]
        self.unreported_datasets = {
            study.get_preprocessed_directory(cell): cell.dataset for cell in self.unfinished_cells
        }
        self.console = Console(stderr=True, force_terminal=sys.stderr.isatty(), highlight=False)
        description_column = TextColumn("{task.description}", markup=False)
        columns = SpinnerColumn(), BarColumn(20), description_column, TimeElapsedColumn()
        self.progress_bar = Progress(
            *columns,
            console=self.console,
            transient=True,
            disable=not self.console.is_interactive,
            refresh_per_second=4,
        )
        self.task_id = self.progress_bar.add_task(
            "", total=sum(progress.cell.point_count for progress in cell_progress)
        )
        self.stop_event = threading.Event()
        self.thread = threading.Thread(target=self._poll_progress, daemon=True)

    def start(self) -> None:
        """Show the progress bar, and start the polling thread."""
        self.progress_bar.start()
        self.thread.start()
        # h5py also shuts down at exit, which it must not do while the thread is reading a curve.
        atexit.register(self.stop)

    def stop(self) -> None:
        """Stop the polling thread, and remove the progress bar. Later calls have no effect."""
        if not self.stop_event.is_set():
            self.stop_event.set()
            self.thread.join()
            self.progress_bar.live.stop()

    def print_message(self, message: str) -> None:
        """Print `message` to standard error, above the progress bar."""
        self.console.print(f"rotsig: {message}", markup=False, emoji=False, soft_wrap=True)

    def _poll_progress(self) -> None:
        """Update the display until the monitor is stopped or the run is interrupted."""
        logged_stage, logged_count, last_log_time = "", 0, 0.0
        next_read_time = time.monotonic() + 2
        while not self._interrupt_handler.is_interrupted:
            self._print_dataset_summaries()
            if (now := time.monotonic()) >= next_read_time:
                # A new Study, because weights may have been fetched since the last read.
                study = Study(self.study.settings, self.study.source_stamps)
                self.cell_progress = [
                    get_cell_progress(study, progress.cell) for progress in self.cell_progress
                ]
                # Large studies are slow to read, so limit reading to 2% of the time.
                next_read_time = now + max(2, 50 * (time.monotonic() - now))
            stage = self._get_stage()
            completed_count = sum(progress.completed_count for progress in self.cell_progress)
            description = f"Now {stage}" + f": {format_progress(self.cell_progress)}" * (
                stage == "training"
            )
            self.progress_bar.update(
                self.task_id, completed=completed_count, description=description
            )
            if stage != logged_stage:
                log_interval = 0
            elif completed_count != logged_count:
                log_interval = _MIN_LOG_INTERVAL_SECONDS
            else:
                log_interval = _MAX_LOG_INTERVAL_SECONDS
            if self.progress_bar.disable and now - last_log_time >= log_interval:
                self.print_message(description)
                logged_stage, logged_count, last_log_time = stage, completed_count, now
            if self.stop_event.wait(_POLL_INTERVAL_SECONDS):
                return

    def _get_stage(self) -> str:
        """Return the current stage of the run as displayed, such as "training"."""
        if all(
            progress.completed_count == progress.cell.point_count for progress in self.cell_progress
        ):
            return "writing the results"
        if any(progress.active_job_count for progress in self.cell_progress):
            return "training"
        if self.unreported_datasets:
            return "reading the images"
        weights_paths = filter(None, map(self.study.get_weights_path, self.unfinished_cells))
        return "training" if all(path.exists() for path in weights_paths) else "fetching weights"

    def _print_dataset_summaries(self) -> None:
        """Print the summary of each dataset once, as soon as it has been preprocessed."""
        for directory in list(self.unreported_datasets):
            if (
                (manifest := read_manifest(directory))
                and (dataset_name := self.unreported_datasets.pop(directory))
                and manifest.summary
            ):
                self.print_message(f"{dataset_name}: {manifest.summary.brief()}")
