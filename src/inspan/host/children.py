"""Child processes: they inherit no secrets, and end when the agent does, however it ends."""

import asyncio
import os
import re
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_SECRET = r"(?i)(KEY|TOKEN|SECRET|PASSWORD)S?$|API_?KEY|BEARER_TOKEN"
_DRAIN_SECONDS = 1


def without_secrets(env: Mapping[str, str], keys: Collection[str], passed: Collection[str]) -> dict[str, str]:
    return {
        name: value
        for name, value in env.items()
        if name in passed or not (name in keys or re.search(_SECRET, name))
    }


@contextmanager
def tethered(leader: int) -> Iterator[None]:
    """End a process and all that it started when the block is left, or when this program is killed."""
    if sys.platform == "win32":
        try:
            yield
        finally:
            subprocess.run(["taskkill", "/T", "/F", "/PID", str(leader)], capture_output=True)
    else:
        # The system closes the pipe of a killed program, which ends `read` just as a line does.
        watch = ["/bin/sh", "-c", 'read line; kill -s KILL -- "-$0" 2>/dev/null', str(leader)]
        watcher = subprocess.Popen(watch, stdin=subprocess.PIPE, env={}, start_new_session=True)
        try:
            yield
        finally:
            watcher.communicate(b"\n")


class _Output(asyncio.SubprocessProtocol):
    """Keeps the start and the end of what a process prints."""

    def __init__(self, limit: int) -> None:
        self.exited, self.drained = asyncio.Event(), asyncio.Event()
        self._half, self._head, self._tail, self._size = limit // 2, b"", b"", 0

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._size += len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-self._half :]

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()

    def text(self) -> str:
        cut = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{cut:,} bytes left out]\n".encode() if cut else b""
        return (self._head + gap + self._tail).decode(errors="replace")


async def run(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], timeout: float, limit: int
) -> tuple[int | None, str]:
    """A program's exit code, or None at the timeout, and at most `limit` bytes of all that it printed."""
    transport, output = await asyncio.get_running_loop().subprocess_exec(
        lambda: _Output(limit),
        *argv,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        cwd=cwd,
        env={**env, "PWD": os.fspath(cwd)},
        start_new_session=True,
    )
    try:
        with tethered(transport.get_pid()):
            await _wait(output.exited, timeout)
            code = transport.get_returncode()
    finally:
        try:
            await _wait(output.drained, _DRAIN_SECONDS)
        finally:
            transport.close()
    return code, output.text()


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
