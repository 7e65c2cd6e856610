"""The commands that a robot sends to the live loop, one JSON object on each line."""

import json
import threading
from collections.abc import Callable
from queue import Queue
from typing import IO, Any

from drupe.errors import DrupeError, UsageError
from drupe.picking.target_tracker import Follower

_MAX_LINE_BYTES = 4096
_MAX_PENDING_COMMANDS = 1000  # beyond this, the reader waits and the writer's pipe fills

_COMMANDS_WITH_ID: dict[str, Callable[[Follower, int], None]] = {
    "mark_picked": Follower.mark_picked,
    "mark_failed": Follower.mark_failed,
    "clear_mark": Follower.clear_mark,
    "lock": Follower.lock_target,
}


def apply_command(follower: Follower, line: bytes) -> dict[str, Any]:
    """Apply one line such as `{"command": "mark_picked", "id": 7}`.

    Returns:
        Its acknowledgment: `command`, `id`, and `error`, which is None or the reason why nothing was changed.
    """
    acknowledgment: dict[str, Any] = {"command": None, "id": None, "error": None}
    try:
        name, fruit_id = _parse_command(line)
        acknowledgment |= {"command": name, "id": fruit_id}
        if name == "unlock":
            follower.unlock_target()
        elif name not in _COMMANDS_WITH_ID:
            raise UsageError(f"command must be one of {', '.join(_COMMANDS_WITH_ID)} or unlock, got {name!r}")
        elif fruit_id is None:
            raise UsageError(f"{name} needs an integer id")
        else:
            _COMMANDS_WITH_ID[name](follower, fruit_id)
    except DrupeError as error:
        acknowledgment["error"] = str(error)
    return acknowledgment


class CommandReader:
    """Reads lines on a background thread, so that a silent writer never delays a frame.

    Args:
        stream: A binary stream. Its end, or an error in reading it, only ends the commands.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self._lines: Queue[bytes] = Queue(_MAX_PENDING_COMMANDS)
        threading.Thread(target=self._read_lines, args=(stream,), daemon=True).start()

    def take_lines(self) -> list[bytes]:
        """Return the lines that have arrived since the last call."""
        return [self._lines.get() for _ in range(self._lines.qsize())]

    def _read_lines(self, stream: IO[bytes]) -> None:
        is_line_start = True
        try:
            while chunk := stream.readline(_MAX_LINE_BYTES + 1):
                if is_line_start and chunk.strip():
                    self._lines.put(chunk)
                is_line_start = chunk.endswith(b"\n")
        except (OSError, ValueError):
            return


def _parse_command(line: bytes) -> tuple[str, int | None]:
    if len(line) > _MAX_LINE_BYTES:
        raise UsageError(f"a command must be at most {_MAX_LINE_BYTES} bytes")
    try:
        document = json.loads(line)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict) or not isinstance(document.get("command"), str):
        raise UsageError('a command must be a JSON object such as {"command": "mark_picked", "id": 7}')
    fruit_id = document.get("id")
    return document["command"], fruit_id if type(fruit_id) is int else None
