"""How the official MCP client reaches one server."""

import os
import re
import shutil
import signal
import sys
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL
from typing import TYPE_CHECKING, Any

import anyio
import msgspec
from anyio.abc import ByteReceiveStream, ByteSendStream, ObjectReceiveStream, ObjectSendStream, Process
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp.client.stdio import DEFAULT_INHERITED_ENV_VARS
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from inspan.core import Redacted, SessionEnvironment
from inspan.errors import InspanError
from inspan.host.children import tethered
from inspan.host.patience import Patience
from inspan.host.server_types import McpOAuth
from inspan.packages.model import Server
from inspan.packages.variables import Variable, parse

if TYPE_CHECKING:
    from inspan.host.server_http import ServerOverHttp

# Beyond the client's own short list: the locale, and what npx and uvx need to reach a registry.
_INHERITED = r"(?i)LANG|LC_\w+|TZ|TMPDIR|XDG_\w+|(HTTPS?|NO)_PROXY|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS"
MAX_MESSAGE = 32 * 1024 * 1024
TOO_LONG = f"it sent a message of more than {MAX_MESSAGE >> 20} MB"
_ERROR_BYTES = 1500
_HELPER_SECONDS = 10
_STOP_SECONDS = 2
_LAST_WORDS_SECONDS = 0.05
_CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class ServerRoute:
    def __init__(
        self,
        name: str,
        server: Server,
        environment: SessionEnvironment,
        passed: Collection[str],
        *,
        folders: Mapping[str, str] | None = None,
        prepare: Callable[[], None] | None = None,
    ) -> None:
        """A package's server has `folders` as variables, and `prepare` puts its files in them."""
        self.name, self.server = name, server
        self.env, self._workspace = environment.env, environment.workspace
        self.token: Redacted | Callable[[], Any] | None = None
        self.oauth: McpOAuth | None = None
        self.confine: Callable[[dict[str, str]], tuple[list[str], dict[str, str]]] | None = None
        """From its own variables to the words that confine it, and its whole environment."""
        self.patience = Patience()
        self.refusal = ""
        self._inherited = {
            name: value
            for name, value in self.env.items()
            if name in DEFAULT_INHERITED_ENV_VARS or name in passed or re.fullmatch(_INHERITED, name)
        }
        self._folders, self._prepare = dict(folders or {}), prepare
        self._secrets: dict[str, str] = {}
        self._errors = bytearray()
        self._remote: ServerOverHttp | None = None

    def open(self) -> Any:
        if self.server.blocked:
            raise InspanError(self.server.blocked)
        self.refusal = ""
        return self._launch() if self.server.transport == "stdio" else self.remote().connect()

    def remote(self) -> "ServerOverHttp":
        from inspan.host.server_http import ServerOverHttp

        self._remote = self._remote or ServerOverHttp(self)
        return self._remote

    def explain(self, failure: str | BaseException) -> str:
        """With the server's last words, and without the secrets that it was given."""
        advice = ""
        if isinstance(failure, BaseException):
            error = leaf_of(failure)
            advice = self._remote.advice(error) if self._remote else ""
            failure = error.message if isinstance(error, InspanError) else str(error) or type(error).__name__
        said = "\n".join(self._errors.decode(errors="replace").strip().splitlines()[-5:])
        text = failure + self.refusal + advice + (f"; it printed: {said}" if said else "")
        for name, value in self._secrets.items():
            text = text.replace(value, f"${{{name}}}")
        return text

    def hide(self, name: str, value: str) -> None:
        if len(value) >= 8:  # A shorter one is no secret, and would match ordinary words.
            self._secrets[name] = value

    def variable(self, name: str) -> str:
        if not (value := self.env.get(name)):
            raise InspanError(f"it needs the environment variable {name}")
        self.hide(name, value)
        return value

    def expand(self, text: str) -> str:
        def value(variable: Variable) -> str:
            name, default = variable.name, variable.default
            if name in self._folders:
                return self._folders[name]
            if self.env.get(name) or (default is None and self.server.transport != "stdio"):
                return self.variable(name)
            return self.expand(default or "")

        return "".join(part if isinstance(part, str) else value(part) for part in parse(self.server, text))

    async def made_headers(self) -> dict[str, str]:
        """What the server's `headers_helper` prints. It runs as a local server of the same plugin would."""
        if not (line := self.server.settings.headers_helper):
            return {}
        if self._prepare:
            self._prepare()
        prefix, env = self._surroundings({})
        folder = self._folders.get("PLUGIN_ROOT")
        with anyio.move_on_after(_HELPER_SECONDS) as waiting:
            done = await anyio.run_process(
                [*prefix, "sh", "-c", line], stdin=DEVNULL, env=env, cwd=folder, check=False
            )
        if waiting.cancelled_caught:
            raise InspanError(f"the command that makes its headers took over {_HELPER_SECONDS} seconds")
        if done.returncode:
            self._errors[:] = done.stderr[-_ERROR_BYTES:]
            raise InspanError(f"the command that makes its headers exited with {done.returncode}")
        try:
            headers = msgspec.json.decode(done.stdout, type=dict[str, str])
        except msgspec.DecodeError:
            raise InspanError("the command that makes its headers printed no JSON object of texts") from None
        for name, value in headers.items():
            self.hide(name, value)
        return headers

    def _surroundings(self, own: dict[str, str]) -> tuple[list[str], dict[str, str]]:
        """The words to put before a program that has these variables, and its whole environment."""
        given = own | self._folders
        return self.confine(given) if self.confine else ([], self._inherited | given)

    def _working_folder(self) -> str:
        if (written := self.server.cwd) is None:
            return str(self._workspace)
        folder = (self._workspace / Path(self.expand(written)).expanduser()).resolve()
        for name in ("PLUGIN_ROOT", "PLUGIN_DATA"):
            if written.startswith(f"${{{name}}}"):
                if not folder.is_relative_to(os.path.realpath(self._folders[name])):
                    raise InspanError(f"its `cwd` leads out of {name}")
                if name == "PLUGIN_DATA":
                    folder.mkdir(parents=True, exist_ok=True)
        return str(folder)

    @asynccontextmanager
    async def _launch(self) -> AsyncIterator[Any]:
        """Not the client's own launcher, which keeps a line of any length and does not tell the pid."""
        server = self.server
        if self._prepare:
            self._prepare()
        command, *args = (self.expand(word) for word in (server.command, *server.args))
        if sys.platform == "win32":
            command = shutil.which(command) or command  # `npx` is `npx.cmd`.
        own = {name: self.expand(value) for name, value in server.env.items()}
        folder = self._working_folder()
        prefix, env = self._surroundings(own)
        self._errors.clear()
        received, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
        with received, incoming, outgoing, to_send:
            with anyio.CancelScope(shield=True):
                try:
                    process = await anyio.open_process(
                        [*prefix, command, *args], env=env, cwd=folder, start_new_session=True
                    )
                except FileNotFoundError as error:
                    error.filename = error.filename or command  # Windows does not say what it missed.
                    raise
            assert process.stdin and process.stdout and process.stderr
            try:
                with tethered(process.pid):
                    async with anyio.create_task_group() as group:
                        listening = anyio.CancelScope(shield=True)
                        group.start_soon(self._keep_errors, process.stderr, listening)
                        group.start_soon(self._receive, process.stdout, received)
                        group.start_soon(_send, to_send, process.stdin, received)
                        try:
                            yield incoming, outgoing
                        finally:
                            await _stop(process)
                            listening.deadline = anyio.current_time() + _LAST_WORDS_SECONDS
                            group.cancel_scope.cancel()
            finally:
                with anyio.move_on_after(_STOP_SECONDS, shield=True):
                    await process.aclose()

    async def _keep_errors(self, errors: ByteReceiveStream, scope: anyio.CancelScope) -> None:
        with scope:
            async for chunk in errors:
                self._errors += chunk
                del self._errors[:-_ERROR_BYTES]

    async def _receive(self, output: ByteReceiveStream, received: ObjectSendStream[SessionMessage]) -> None:
        lines = BufferedByteReceiveStream(output)
        async with received:
            with suppress(anyio.IncompleteRead, *_CLOSED):
                try:
                    while True:
                        line = (await lines.receive_until(b"\n", MAX_MESSAGE)).decode(errors="replace")
                        with suppress(ValueError):  # Many servers also log there.
                            message = jsonrpc_message_adapter.validate_json(line, by_name=False)
                            await received.send(SessionMessage(message))
                        await anyio.lowlevel.checkpoint()
                except anyio.DelimiterNotFound:
                    self.refusal = f" ({TOO_LONG})"


def leaf_of(error: BaseException) -> BaseException:
    return leaf_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


async def _send(
    messages: ObjectReceiveStream[SessionMessage], pipe: ByteSendStream, received: ObjectSendStream[Any]
) -> None:
    try:
        async for each in messages:
            await pipe.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
    except _CLOSED:  # No answer can come, so no call may wait for one.
        await received.aclose()


async def _stop(process: Process) -> None:
    """The order that MCP asks for: close its input, and then signal it. The tether kills what is left."""
    assert process.stdin
    with anyio.move_on_after(_STOP_SECONDS, shield=True), suppress(*_CLOSED):
        await process.stdin.aclose()
        await _exit_of(process)
    if process.returncode is None and sys.platform != "win32":
        with anyio.move_on_after(_STOP_SECONDS, shield=True), suppress(OSError):
            os.killpg(process.pid, signal.SIGTERM)
            await _exit_of(process)


async def _exit_of(process: Process) -> None:
    while process.returncode is None:  # `wait` also waits for the children that share its pipes.
        await anyio.sleep(0.01)
