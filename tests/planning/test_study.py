"""The lock on a study's directory."""

import re


def test_file_system_without_locks_is_rejected(hog):
    script = (
        "import errno, fcntl, rotsig.cli\n"
        "def flock(*_): raise OSError(errno.ENOSYS, 'Function not implemented')\n"
        "fcntl.flock = flock; rotsig.cli.main()"
    )
    output = hog.update_config(seeds=[1]).run_command(
        "python", "-c", script, "run", expect_failure=True
    )
    assert re.fullmatch("rotsig: this file system has no file locks.*mount option flock.\n", output)
