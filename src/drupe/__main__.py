"""The process entry point of the `drupe` command, tuned because a short count is mostly start-up and exit time."""

import atexit
import errno
import gc
import os
import sys
from pathlib import Path


def run_cli() -> None:
    gc.set_threshold(50_000)  # imports make many objects, and no garbage
    if sys.argv[1:2] == ["count"]:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads would spin while the rest is imported
    atexit.register(_skip_final_garbage_collection)
    atexit.register(_flush_standard_output)
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115
    sys.stderr = sys.stderr or Path(os.devnull).open("w")  # noqa: SIM115
    from drupe.cli.main import main

    main()


def _flush_standard_output() -> None:
    """Discard what a closed pipe cannot take, or the interpreter's own final flush would print an exception."""
    try:
        sys.stdout.flush()
    except OSError as error:  # any other error, such as a full disk, recurs there and sets the exit status
        if error.errno in (errno.EPIPE, errno.EINVAL):  # Windows reports a closed pipe as EINVAL
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _skip_final_garbage_collection() -> None:
    """The final collection only delays the exit, but PyTorch's extensions report leaks without it."""
    if "torch" not in sys.modules:
        gc.freeze()


if __name__ == "__main__":
    run_cli()
