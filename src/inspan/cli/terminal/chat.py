"""The chat: a prompt with history and completion, a few commands, and a turn for all else."""

import asyncio
import re
from collections.abc import AsyncGenerator, Coroutine, Iterator
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, TypeVar

import click
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings

from inspan.cli.output import count, fail, one_line, safe, say, say_table
from inspan.cli.terminal import stored
from inspan.cli.terminal.keyboard import stopping_keys
from inspan.cli.terminal.mentions import BEING_TYPED, paths_like
from inspan.cli.terminal.once import INTERRUPTED, warn_if_partial
from inspan.cli.terminal.questions import Questions
from inspan.cli.terminal.screen import Screen
from inspan.cli.terminal.setup import Setup, new_session, read_images
from inspan.cli.terminal.view import load_prices_early
from inspan.core import Agent, ModelCatalog
from inspan.errors import InspanError, nearest
from inspan.home import inspan_home
from inspan.host import LoadedPackages, McpConnection
from inspan.host.shell import Shell
from inspan.models.providers import split_selection

T = TypeVar("T")

_LISTED_SESSIONS = 15
_COMMANDS = {
    "help": "Show these commands",
    "skills": "List the skills that you can call; a word narrows the list",
    "model": "Show the model, or change it: /model PROVIDER:ID",
    "image": "Attach an image to the next prompt: /image FILE",
    "mcp": "List the MCP servers; a name shows all the tools of one",
    "new": "Start a new session",
    "resume": "List this folder's sessions, or go on with one: /resume ID",
    "compact": "Replace the conversation so far with a summary",
    "exit": "Leave; so does Ctrl-D",
}
_KEYS = (
    "Call a skill as /name arguments, and attach a file as @path.\nAlt-Enter adds a line. Esc stops a turn."
)


def run_chat(setup: Setup) -> int:
    try:
        asyncio.run(Chat(setup).run())
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


class Chat(Completer):
    def __init__(self, setup: Setup) -> None:
        self._setup, self._screen = setup, Screen("Esc")
        self._questions = Questions(self._screen)
        self._stack = AsyncExitStack()
        self._agent: Agent
        self._loaded = LoadedPackages()
        self._models: list[str] = []

    async def run(self) -> None:
        prompt = self._prompt()
        async with self._stack:
            await self._start(self._setup.define(self._questions))
            await self._setup.settle_session(self._agent)
            await self._greet()
            while True:
                try:
                    line = (await prompt.prompt_async([("bold", "> ")], handle_sigint=False)).strip()
                    if line in ("/exit", "/quit", "exit", "quit"):
                        break
                    if line:
                        await self._obey(line)
                        say()
                except EOFError:
                    break
                except click.Abort:
                    if not prompt.default_buffer.text:
                        self._screen.note("Ctrl-D or /exit leaves.")
                except (InspanError, OSError) as error:
                    fail(getattr(error, "message", str(error)), getattr(error, "hint", None))
                    say()
            await self._say_how_to_resume()

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        typed = document.text_before_cursor
        if mention := BEING_TYPED.search(typed):
            for path in await paths_like(mention[1] or mention[2] or "", self._agent.get(Shell)):
                if path.isprintable():
                    yield Completion(f'@"{path}"' if " " in path else f"@{path}", -len(mention[0]), path)
        elif session := re.fullmatch(r"/resume +(.*)", typed):
            for each in await self._earlier():
                if session[1].lower() in f"{each.id} {each.prompt}".lower():
                    about = f"{each.updated:%b %d %H:%M}  {one_line(safe(each.prompt), 42)}"
                    yield Completion(each.id, -len(session[1]), display_meta=about)
        else:
            for completion in self.get_completions(document, complete_event):
                yield completion

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        if model := re.fullmatch(r"/model +(\S*)", typed):
            yield from (Completion(name, -len(model[1])) for name in self._models if model[1] in name)
        elif re.fullmatch(r"/\S*", typed):
            known = _COMMANDS | {n: text for n, text in self._loaded.commands.items() if n not in _COMMANDS}
            for name in sorted(known, key=lambda name: not name.startswith(typed[1:])):
                if typed[1:] in name:
                    yield Completion(f"/{name}", -len(typed), display_meta=one_line(safe(known[name]), 70))

    def _prompt(self) -> PromptSession[str]:
        history = inspan_home() / "history"
        history.parent.mkdir(parents=True, exist_ok=True)
        history.touch(0o600)
        keys = KeyBindings()
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        return PromptSession(
            history=FileHistory(history),
            completer=self,
            key_bindings=keys,
            enable_suspend=True,
            reserve_space_for_menu=6,
            interrupt_exception=click.Abort,
        )

    async def _start(self, agent: Agent) -> None:
        await self._stack.aclose()
        with self._screen.console.status("starting"):
            self._agent = await self._stack.enter_async_context(agent)
        agent.subscribe(self._screen)
        self._loaded = agent.get(LoadedPackages)
        self._models = [each.selection for each in await agent.get(ModelCatalog).models()]
        load_prices_early(self._setup.model)

    async def _greet(self) -> None:
        parts = [self._setup.model, count(len(self._loaded.names), "plugin"), "/help lists the commands"]
        self._screen.note(" · ".join(filter(None, ["inspan", *parts])))
        say()
        await self._recap()

    async def _recap(self) -> None:
        events = await self._agent.sessions.events(self._setup.session)
        if prompts := [event.message.text for event in events if event.type == "turn.started"]:
            self._screen.note(
                f"Continuing {self._setup.session}, after {count(len(prompts), 'turn')}. The last was:\n"
            )
            say(one_line(prompts[-1].partition("\n")[0], 76), label="> ")
            last = [e.message.text for e in events if e.type == "step.replied" and e.turn == events[-1].turn]
            self._screen.write("".join(last[-1:]).strip() or "(It has no answer.)")
            self._screen.end_text()

    async def _obey(self, line: str) -> None:
        called = re.fullmatch(r"/([\w:.-]*)(?:\s+(.*))?", line, re.S)
        name, rest = (called[1], called[2] or "") if called else (None, "")
        if name is None or (name in self._loaded.commands and name not in _COMMANDS):
            await self._turn(line)
        elif name in ("help", ""):
            say("\n".join(f"/{command:9}{text}" for command, text in _COMMANDS.items()) + f"\n{_KEYS}")
        elif name == "skills":
            self._list_skills(rest.lower())
        elif name == "model":
            await self._change_model(rest)
        elif name == "image" and rest:
            self._setup.images += read_images([Path(rest.strip("'\"")).expanduser()])
            self._screen.note(f"The next prompt carries {count(len(self._setup.images), 'image')}.")
        elif name == "image":
            raise InspanError("/image needs a file")
        elif name == "mcp":
            self._list_servers(rest)
        elif name == "resume":
            await self._resume(rest)
        elif name == "compact":
            await self._compact()
        elif name == "new":
            await self._say_how_to_resume()
            self._setup.session = new_session()
            self._screen.note("This is a new session.")
        else:
            known = [f"/{each}" for each in (*_COMMANDS, *self._loaded.commands)]
            raise InspanError(f"there is no command or skill /{name}", hint=nearest(f"/{name}", known))

    def _list_skills(self, word: str) -> None:
        found = {
            name: text for name, text in self._loaded.commands.items() if word in f"{name} {text}".lower()
        }
        width = self._screen.console.width
        for name, text in found.items():
            say(f"  {one_line(safe(text), max(width - len(name) - 4, 8))}", label=f"/{name}")
        if not found:
            say("No skill matches. `inspan search` finds plugins, and `inspan add` installs one.")

    async def _change_model(self, selection: str) -> None:
        setup = self._setup
        if not selection:
            return self._screen.note(f"The model is {setup.model}. Type /model and a space to see others.")
        provider, _ = split_selection(selection)
        known = {name.partition(":")[0] for name in self._models} | setup.endpoints.keys()
        if provider not in known:
            raise InspanError(f"there is no provider {provider!r}", hint=nearest(provider, known))
        setup.model = selection
        await self._start(setup.define(self._questions))
        return self._screen.note(f"The model is {selection}.")

    async def _resume(self, session: str) -> None:
        if not session:
            if not (listed := await self._earlier()):
                return self._screen.note("This folder has no other session.")
            say_table(stored.rows_of(listed))
            return self._screen.note("Type /resume and a space to choose one.")
        await stored.check_stored(session, self._agent.sessions)
        await self._say_how_to_resume()
        self._setup.session = session
        return await self._recap()

    async def _earlier(self) -> list[stored.Listed]:
        sessions, setup = self._agent.sessions, self._setup
        others = [info for info in await stored.held_in(setup.folder, sessions) if info.id != setup.session]
        return [await stored.described(info, sessions) for info in others[:_LISTED_SESSIONS]]

    async def _compact(self) -> None:
        work = await self._until_stopped(stored.compact(self._agent, self._setup.session))
        if work.cancelled():
            self._screen.note("Stopped. The conversation is as it was.")
        elif messages := work.result():
            self._screen.note(f"From here on the model reads a summary of {count(messages, 'message')}.")
        else:
            self._screen.note("There is nothing new to summarise.")

    def _list_servers(self, name: str) -> None:
        servers = {server.name: server for server in self._agent.get(list[McpConnection])}
        if name and name not in servers:
            raise InspanError(f"there is no MCP server {name!r}", hint=nearest(name, servers))
        for server in [servers[name]] if name else servers.values():
            tools = [tool.removeprefix(f"mcp__{server.name}__") for tool in server.tools]
            if server.problem:
                say(f"  {server.problem}", label=server.name, color="red")
            else:
                say(f"  {count(len(tools), 'tool')}", label=server.name, color="green")
                self._screen.note("  " + one_line(", ".join(tools), 0 if name else 150))
        if not servers:
            say("No MCP server is running. `inspan mcp add` adds one.")

    async def _turn(self, line: str) -> None:
        say()
        turn = await self._until_stopped(self._setup.turn(self._agent, line, line))
        self._screen.close_turn("stopped; the session is kept" if turn.cancelled() else "")
        if not turn.cancelled():
            warn_if_partial(turn.result())

    async def _until_stopped(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        with stopping_keys(task.cancel, self._screen), self._screen.working():
            async with self._questions.welcome():
                await asyncio.wait([task])
        return task

    async def _say_how_to_resume(self) -> None:
        if await self._agent.sessions.events(self._setup.session):
            self._screen.note(f"Continue this with: {self._setup.resume_command}")
