"""From the options of `inspan run` to an agent."""

import asyncio
import logging
import os
import shlex
import sys
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from inspan.cli.output import warn
from inspan.cli.terminal import stored
from inspan.cli.terminal.mentions import AttachFiles, mentioned
from inspan.core import (
    Agent,
    Allow,
    Approver,
    ConfigError,
    Hooks,
    Media,
    MediaError,
    SessionError,
    ToolCall,
    Turn,
    TurnResult,
    Use,
)
from inspan.core.conversation.image_headers import image_type
from inspan.core.conversation.images import check_attachments
from inspan.core.graph.config import AgentFile, read_config
from inspan.host import Elicitor
from inspan.host.shell import CommandWatcher, Exemptions
from inspan.models import LocalSettingsStore
from inspan.models.providers import PROVIDERS, split_selection
from inspan.models.workspace_files import WorkspaceFiles

if TYPE_CHECKING:
    from inspan.cli.terminal.questions import Questions

_SYSTEM = """You are a coding agent, working in {folder} on {platform}. Today is {today}.
Use your tools to look before you answer or change anything. Be brief, and write Markdown."""
_WAYS = """pass --model, or set INSPAN_MODEL, in one of these ways.
With an API key, stored or in ANTHROPIC_API_KEY and its like:
  inspan login anthropic
  inspan run --model anthropic:claude-sonnet-5
With a ChatGPT subscription:
  inspan login openai-codex
With a local server or a gateway:
  inspan run --model local:llama3.1 --url http://localhost:11434/v1
`inspan models` lists the providers and their models."""


class _Yes(Hooks):
    """It waives the tools' own questions. A hook's `ask` still needs a person."""

    async def review_call(self, call: ToolCall, turn: Turn) -> Allow:
        return Allow()


class _Warnings(logging.Handler):
    """Libraries log what servers send them, so only our own records are shown, and those escaped."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.name.partition(".")[0] == "inspan":
            warn(record.getMessage())


class Setup:
    def __init__(
        self,
        folder: Path,
        *,
        model: str | None,
        url: str | None,
        config: Path | None,
        yes: bool,
        network: bool,
        no_sandbox: bool,
    ) -> None:
        """The keywords are the options that `agent_options` adds to a command."""
        if url and not model:
            raise click.UsageError("--url needs --model, as in --model local:llama3.1 --url BASE")
        self._widened: dict[str, bool] = {}
        if network:
            self._widened["network"] = True
        if no_sandbox:
            self._widened["sandbox"] = False
        self.folder, self.model, self._yes = folder, model or "", yes
        self.session = new_session()
        self.continues = False
        """Whether the folder's latest session is to take that one's place."""
        self.images: list[Media] = []
        problems: list[str] = []
        self._config = read_config(config, problems) if config else AgentFile()
        if problems:
            raise ConfigError(problems)
        self.endpoints: dict[str, Any] = dict(self._configured("endpoints", {}))
        if model:
            provider = split_selection(model)[0]
            # A variable that was set for a local model must not redirect a provider's key.
            known = provider in PROVIDERS or provider in self.endpoints
            if url := url or (None if known else os.environ.get("INSPAN_URL")):
                own = self.endpoints.get(provider)
                self.endpoints[provider] = {
                    **(own if isinstance(own, dict) else {"images": True, "documents": True}),
                    "url": url,
                }

    def check(self) -> None:
        """Settle the model, before anything starts."""
        logging.basicConfig(handlers=[_Warnings()])
        if self.model or "LanguageModel" in self._config.bindings:
            return
        files = WorkspaceFiles(
            self.folder, None, trusted=self._configured("trust_workspace", False), quiet=True
        )
        self.model = (
            self._configured("model", "") or asyncio.run(LocalSettingsStore(files).load()).model or ""
        )
        if not self.model:
            if files.ignored():
                warn(files.warning())
            raise ConfigError("no model is configured", hint=_WAYS)

    def define(self, questions: "Questions | None") -> Agent:
        """The configuration's plugins, and of the usual four those that it lacks."""
        entries: list[dict[str, Any]] = [
            dict(each) if isinstance(each, dict) else {"plugin": each} for each in self._config.plugins
        ]
        named = [str(entry.get("plugin")) for entry in entries]
        entries += [{"plugin": name} for name in ("models", "packages", "workspace") if name not in named]
        if not any(name.endswith("sessions") for name in named):
            entries.append({"plugin": "sqlite-sessions"})
        for entry in entries:
            if not isinstance(options := entry.get("options", {}), dict):
                continue
            if entry.get("plugin") == "workspace":
                entry["options"] = {"ask": True, **options, **self._widened}
            elif entry.get("plugin") in ("packages", "mcp-server"):
                entry["options"] = {"ask": True, **options}
            elif entry.get("plugin") == "models" and self.model:
                entry["options"] = {**options, "model": self.model, "endpoints": self.endpoints}
        services: list[Use[Any]] = [Use[list[Hooks]]([_Yes()])] if self._yes else []
        if questions:
            services += [Use[Approver](questions.approve), Use[Elicitor](questions.elicit)]
            services.append(Use[CommandWatcher](questions.screen.watch))
        if questions and not self._yes:
            services.append(Use[Exemptions](questions.exemptions))
        default = _SYSTEM.format(folder=self.folder, platform=sys.platform, today=date.today())
        return Agent.define(
            entries,
            bindings=self._config.bindings,
            system=default if self._config.system is None else self._config.system,
            capture_trace_content=self._config.capture_trace_content,
            services=services,
            workspace=self.folder,
        )

    async def settle_session(self, agent: Agent) -> None:
        if not self.continues:
            return
        if not (earlier := await stored.held_in(self.folder, agent.sessions)):
            hint = "leave out --continue to start one; `inspan sessions` lists those of all folders"
            raise SessionError("there is no session in this folder to continue", hint=hint)
        self.session = earlier[0].id

    async def turn(self, agent: Agent, prompt: str, typed: str) -> TurnResult[None]:
        """Only the `typed` part of a prompt can attach files: piped text may be anyone's."""
        stored.note_folder(self.folder, self.session)
        images, self.images = self.images, []
        paths = mentioned(typed, self.folder)
        services = [Use[list[Hooks]]([AttachFiles(paths)])] if paths else []
        return await agent.turn(prompt, session=self.session, attachments=images, services=services)

    @property
    def resume_command(self) -> str:
        return f"inspan run --session {shlex.quote(self.session)}"

    def _configured(self, option: str, default: Any) -> Any:
        """An option of the configuration's `models`. One of the wrong shape is for `define` to refuse."""
        for entry in self._config.plugins:
            if isinstance(entry, dict) and entry.get("plugin") == "models":
                options = entry.get("options")
                value = options.get(option) if isinstance(options, dict) else None
                if value is not None and not isinstance(value, type(default)):
                    raise ConfigError(f"models: {option} cannot be {type(value).__name__}")
                return value or default
        return default


def new_session() -> str:
    return os.urandom(4).hex()


def read_images(paths: Iterable[Path]) -> list[Media]:
    images = []
    for path in paths:
        if not path.is_file():
            raise MediaError(f"there is no file {path}")
        if (kind := image_type(data := path.read_bytes())) is None:
            raise MediaError(f"{path} is not a PNG, JPEG, GIF or WebP image", hint="convert it")
        images.append(Media(data, kind, path.name))
    check_attachments(images)
    return images
