"""A fork server that runs commands in forks of a process with all modules already imported.

A small run starts a dozen processes, and most of its time is their imports. The command line,
Snakemake and the jobs are the real ones. Tests of signals, of the environment and of what a job
imports start their processes without the server.
"""

import atexit
import gc
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

PRELOADED_LIBRARIES = [
    "snakemake.cli",
    "snakemake.profiles",
    "snakemake.report.html_reporter",
    "snakemake.storage",
    "snakemake.workflow",
    "smart_open",
    "segmentation_models_pytorch",
    "sklearn.svm",
    "matplotlib.backends.backend_pdf",
    "matplotlib.backends.backend_agg",
    "torch._dynamo",
]
JOB_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


class TorchImportError(ImportError):
    """torch was imported in a server that blocks it."""


class TorchBlocker:
    """An import hook that makes torch unavailable."""

    @staticmethod
    def find_spec(name, *_):
        if name == "torch":
            raise TorchImportError("torch was imported")


@cache
def start_server(source_directory, blocks_torch):
    """Return the server process and the environment variables that redirect commands to it.

    The server exits when its standard input closes, at the latest when this process exits.
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | JOB_ENVIRONMENT | {"PYTHONPATH": str(source_directory)}
    command = [sys.executable, "-P", __file__, *["--block-torch"] * blocks_torch]
    server = subprocess.Popen(command, env=environment, **pipes)
    python_path = f"{Path(__file__).parent}:{source_directory}"
    return server, {"PYTHONPATH": python_path, "WARM_SOCKET": server.stdout.readline().strip()}


def get_environment(
    source_directory=Path(__file__).parents[2] / "workflow_scripts", blocks_torch=False
):
    """Return an environment whose commands run the rotsig in `source_directory` in the server.

    With `blocks_torch`, the server is one in which importing torch raises ImportError.
    Cluster tests get the unchanged environment, because their jobs must be children of Slurm.
    """
    return (
        os.environ
        if "ROTSIG_TEST_CLUSTER" in os.environ
        else os.environ | start_server(source_directory, blocks_torch)[1]
    )


def run_command(arguments):
    """Run the Python command line `arguments` in this process, and return its exit status."""
    try:
        if arguments[0] == "-Pm":
            sys.argv = arguments[1:]
            import_module({"rotsig": "rotsig.cli"}.get(arguments[1], arguments[1])).main()
        else:
            sys.argv = arguments
            runpy.run_path(arguments[0], run_name="__main__")
    except SystemExit as exit_error:
        if not isinstance(exit_error.code, str):
            return exit_error.code or 0
        print(exit_error.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def handle_request(client):
    """Run the client's command with its streams, directory and environment; send the status."""
    *stream_fds, directory_fd = socket.recv_fds(client, 1, 4)[1]
    arguments, environment = json.loads(client.makefile().readline())
    for target_fd, stream_fd in enumerate(stream_fds):
        os.dup2(stream_fd, target_fd)
        os.close(stream_fd)
    os.fchdir(directory_fd)
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    exit_status = run_command(arguments)
    atexit._run_exitfuncs()
    sys.stdout.flush()
    client.send(bytes([exit_status]))


def fill_library_caches():
    """Discover Snakemake's plugins and initialize matplotlib's backends, once for all forks."""
    import_module("snakemake.cli").get_argument_parser()
    style = import_module("rotsig.report.style")
    with style.use_figure_style(None):
        figure = import_module("matplotlib.figure").Figure(figsize=(1, 1))
        figure.add_subplot().set_title("Title")
    for file_format in ("png", "pdf"):
        style.encode_figure(figure, file_format)


def serve_requests(blocks_torch):
    """Import all modules, print the socket's path, and fork per client until stdin closes."""
    gc.disable()
    if blocks_torch:
        sys.meta_path.insert(0, TorchBlocker)
    modules = pkgutil.walk_packages(import_module("rotsig").__path__, "rotsig.")
    module_names = (module.name for module in modules if module.name != "rotsig.__main__")
    for name in [*PRELOADED_LIBRARIES, *module_names]:
        with suppress(TorchImportError):  # a command that needs this module fails on it again
            import_module(name)
    fill_library_caches()
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with tempfile.TemporaryDirectory() as directory, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{directory}/socket")
        listener.listen()
        print(address, flush=True)
        while listener in select.select([listener, sys.stdin], [], [])[0]:
            with listener.accept()[0] as client:
                if not os.fork():
                    try:
                        atexit._clear()  # the exit handlers belong to the server process
                        handle_request(client)
                    finally:
                        os._exit(0)


if __name__ == "__main__":
    serve_requests("--block-torch" in sys.argv)
    os._exit(0)  # on a normal exit, Triton would report the frozen objects as leaks
