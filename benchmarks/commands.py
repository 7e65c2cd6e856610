"""Measuring the wall time and peak memory of a whole command. Linux only."""

import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

DRUPE_COMMAND = (sys.executable, "-m", "drupe")

_SETTLE_SECONDS = 0.2  # for the spinning threads of earlier measurements to become idle
# A child inherits its parent's peak RSS, so each command is launched from a small intermediate process.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""


class CommandMeasurement(NamedTuple):
    """A command's wall time, peak RSS and standard output."""

    seconds: float
    peak_mb: float
    output: str


def measure_command(*command: object, working_directory: Path | None = None) -> CommandMeasurement:
    """Run and measure `command`, optionally in another working directory. Exit with its stderr if it fails."""
    time.sleep(_SETTLE_SECONDS)
    arguments = [sys.executable, "-c", _LAUNCHER_SCRIPT, *map(str, command)]
    process = subprocess.run(arguments, capture_output=True, text=True, cwd=working_directory)
    if process.returncode:
        sys.exit(process.stderr)
    seconds, peak_kilobytes = process.stderr.split()[-2:]
    return CommandMeasurement(float(seconds), int(peak_kilobytes) / 1000, process.stdout)
