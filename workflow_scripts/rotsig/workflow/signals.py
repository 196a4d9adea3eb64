"""Signal handling: an interrupted run exits immediately, and prints how to resume it."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from rotsig.errors import RESUME_HINT

_SIGNAL_NAMES = {signal.SIGINT: "Ctrl-C", signal.SIGTERM: "SIGTERM"}
_JOB_MODULE = "rotsig.workflow.job_main"  # identifies a job by its command line


@contextmanager
def exit_on_interrupt() -> Iterator[None]:
    """Exit with a one-line message on Ctrl-C. Use this before any job has been started."""
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(f"rotsig: stopped by Ctrl-C. {RESUME_HINT}")


class InterruptHandler:
    """Terminates the jobs on SIGINT or SIGTERM, and prints one line that says how to resume.

    Snakemake alone would let a running shard finish after SIGTERM.
    """

    def __init__(self) -> None:
        self.is_interrupted = False

    def install(self) -> None:
        """Handle both signals, unless the parent process set them to be ignored."""
        for signal_number in _SIGNAL_NAMES:
            if signal.getsignal(signal_number) != signal.SIG_IGN:
                signal.signal(signal_number, self._handle_signal)

    def _handle_signal(self, signal_number: int, _: object) -> None:
        """On the first signal, start terminating the jobs and raise KeyboardInterrupt."""
        if self.is_interrupted:
            return
        self.is_interrupted = True
        signal_name = _SIGNAL_NAMES[signal.Signals(signal_number)]
        print(f"rotsig: stopped by {signal_name}. {RESUME_HINT}", file=sys.stderr)
        threading.Thread(target=_terminate_jobs, daemon=True).start()
        raise KeyboardInterrupt  # on which Snakemake cancels its jobs on a cluster


def _terminate_jobs() -> None:
    """Send SIGTERM to all local jobs until this process exits, since more may be starting."""
    while True:
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if _JOB_MODULE in child.cmdline():
                    child.terminate()
        time.sleep(0.1)
