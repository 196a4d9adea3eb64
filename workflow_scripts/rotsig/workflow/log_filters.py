"""Filters for Snakemake's log records, by their events and by the exceptions that they report."""

import errno
import logging
import signal
import sys
import time
from collections.abc import Iterator
from subprocess import CalledProcessError

from snakemake_interface_logger_plugins.common import LogEvent

from rotsig.errors import DISK_FULL_MESSAGE, OUT_OF_MEMORY_HINT, RESUME_HINT
from rotsig.workflow.signals import InterruptHandler
from rotsig.workflow.snakemake_internals import REDUNDANT_MESSAGE_PREFIXES

_SIGKILL_EXIT_STATUSES = {-signal.SIGKILL, 128 + signal.SIGKILL}  # the latter from a shell
_JOB_KILLED_MESSAGE = (
    "a job was killed by SIGKILL, most likely because the system ran out of memory. "
    f"{OUT_OF_MEMORY_HINT} {RESUME_HINT}"
)


def is_essential_record(record: logging.LogRecord) -> bool:
    """Return whether `record` is a warning or error that adds to a failed job's own message."""
    if record.levelno < logging.WARNING:
        return False
    if getattr(record, "event", None) == LogEvent.JOB_ERROR:
        # Only cluster executors add a message. Their jobs have no console, and it names the log.
        return bool(getattr(record, "rule_msg", None))
    if _get_exit_status(record) == 1:  # the job has printed the cause
        return False
    return not record.getMessage().startswith(REDUNDANT_MESSAGE_PREFIXES)


class FailureFilter(logging.Filter):
    """Replaces Snakemake's error for a killed job or a full disk by one line on stderr.

    It also drops every record after an interrupt, which Snakemake would report as an error.
    """

    def __init__(self, interrupt_handler: InterruptHandler) -> None:
        super().__init__()
        self._interrupt_handler = interrupt_handler

    def filter(self, record: logging.LogRecord) -> bool:
        exit_status = _get_exit_status(record)
        if exit_status == -signal.SIGINT:
            time.sleep(0.5)  # the job may have received Ctrl-C just before this process
        if self._interrupt_handler.is_interrupted:
            return False
        if exit_status in _SIGKILL_EXIT_STATUSES:
            message = _JOB_KILLED_MESSAGE
        elif any(map(_is_disk_full_error, _list_reported_exceptions(record))):
            message = DISK_FULL_MESSAGE
        else:
            return True
        print(f"rotsig: {message}", file=sys.stderr)
        return False


def _is_disk_full_error(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in {errno.ENOSPC, errno.EDQUOT}


def _get_exit_status(record: logging.LogRecord) -> int | None:
    """Return the exit status of the local job whose failure `record` reports, if it reports one."""
    if getattr(record, "exception", None) != "RuleException":
        return None
    errors = _list_reported_exceptions(record)
    return next(
        (error.returncode for error in errors if isinstance(error, CalledProcessError)), None
    )


def _list_reported_exceptions(record: logging.LogRecord) -> list[BaseException]:
    """Return the exception that an error record reports, followed by its causes.

    The record has only the exception's class name, but filters run in the `except` block that logs.
    """
    if record.levelno < logging.ERROR or getattr(record, "event", None) == LogEvent.JOB_ERROR:
        return []
    return list(_walk_exception(sys.exception()))


def _walk_exception(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error`, then its group members and its cause or context, recursively."""
    if error is not None:
        yield error
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for cause in (*members, error.__cause__ or error.__context__):
            yield from _walk_exception(cause)
