"""Imported at Python's startup; forwards rotsig's commands and jobs to the fork server."""

import json
import os
import socket
import sys

_, *arguments = sys.orig_argv
_FORWARDED_PREFIXES = ["-Pm", "rotsig.workflow.job_main"], ["-Pm", "rotsig"]
if arguments[:2] in _FORWARDED_PREFIXES or arguments[0].endswith(("/rotsig", "/snakemake")):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ["WARM_SOCKET"])
        socket.send_fds(connection, [b"."], [0, 1, 2, os.open(".", os.O_RDONLY)])
        connection.sendall(json.dumps([arguments, dict(os.environ)]).encode() + b"\n")
        os._exit((connection.recv(1) or b"\1")[0])
