"""The words in which a harness's module says how it runs hooks."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from inspan.dispatcher import answers
from inspan.dispatcher.verdict import HookVerdict

PATCH = ("file.edit", "file.write")
"""The aliases of a tool that takes a patch, which can do both."""
ALIAS_OF = {
    **dict.fromkeys(("Bash", "Monitor", "PowerShell"), "shell"),
    "Read": "file.read",
    "Write": "file.write",
    **dict.fromkeys(("Edit", "MultiEdit", "NotebookEdit"), "file.edit"),
    **dict.fromkeys(("Grep", "Glob"), "search.files"),
    "WebSearch": "search.web",
    **dict.fromkeys(("Agent", "Task"), "agent.spawn"),
    "SendMessage": "agent.message",
}
"""The portable alias of each of Claude's tools that has one."""
MOMENTS = ("PreToolUse", "PostToolUse", "Stop", "SessionStart", "UserPromptSubmit", "SessionEnd")
"""What a harness's events may stand for. All but the last are portable events too."""

SearchTrait = Literal["matches-case", "skips-hidden", "filter-keeps-ignores"]


class NativeTool(Struct, frozen=True, omit_defaults=True):
    """One of a harness's tools. `like` makes one."""

    like: tuple[str, ...]
    aliases: tuple[str, ...]
    fields: dict[str, str]
    traits: tuple[SearchTrait, ...] = ()


def like(
    *claudes: str,
    aliases: tuple[str, ...] | None = None,
    traits: tuple[SearchTrait, ...] = (),
    **fields: str,
) -> NativeTool:
    """A tool that does the work of one of Claude's, such as `like("Read", filePath="file_path")`.

    Each keyword is a field of its own, with Claude's name for that. Its value may be a list. The portable
    alias follows from Claude's tool unless `aliases` says otherwise. `traits` tell a guard how it searches.
    """
    if aliases is None:
        aliases = (ALIAS_OF[claudes[0]],) if claudes[0] in ALIAS_OF else ()
    return NativeTool(claudes, aliases, fields, traits)


def same_names(*events: str) -> dict[str, str]:
    return {event: event for event in events}


class HookSupport(Struct, frozen=True, kw_only=True):
    """How a harness runs hooks. The defaults are those of a harness that copies Claude Code."""

    events: dict[str, str]
    """Each of its events that gets an entry, and which of `MOMENTS` it stands for."""
    tools: dict[str, NativeTool]
    """By the name that its hooks are told."""
    answer: Callable[[str, HookVerdict], dict[str, Any] | None] = answers.for_claude
    """A function of `inspan.dispatcher.answers`."""
    lacks: tuple[str, ...] = ()
    """What it cannot do: carry the effects `ask`, `allow` or `transform`; end the turn (`halt`); show the
    person a `notice`; take context before a tool (`early-context`, which then follows the result); tell a
    command's `failure`; or start again after a `compact`."""
    mcp_tool: str = "mcp__{server}__{tool}"
    """How its hooks are told of a server's tool."""
    limits: dict[str, str] = {}
    """By event or by effect: what else is adapted."""
    deaf_at: tuple[str, ...] = ()
    """The portable events at which nothing that a hook says reaches the model."""

    # Its entries.
    file: str | None = None
    """In its own folder. None for a harness that needs no entries."""
    entry_fields: dict[str, dict[str, Any]] = {}
    """By event: what the dispatcher's entry needs besides."""
    user_file: str | None = None
    local_file: str | None = None
    """A file that is not committed and gets a project's entries too, where it reads `file` only when it
    starts at the root. It runs an entry that is in both once."""
    bridge: str | None = None
    """The JavaScript file, beside its module, that `file` is made from where it has no command hooks."""
    command_key: str = "command"
    powershell_key: str | None = None
    """Where an entry has its line for Windows."""
    timeout_key: str = "timeout"
    timeout_unit: int = 1
    """How many of its units make a second."""
    ungrouped_events: tuple[str, ...] | Literal["all"] = ()
    """Those whose handlers stand in a plain list, and not in groups of `{"matcher", "hooks"}`."""
    denies_by_exit_code: bool = True
    """Exit code 2 denies, with stderr as the reason. If not, a broken entry prints a denial."""
    fixed_entries: bool = False
    """It trusts an entry by its place and content, so ours must not change with the plugins."""
    project_variable: str | None = None
    """What names the project, where it runs hooks wherever the model last went."""

    # What the dispatcher must allow for.
    nesting: Literal["nearest", "every", "apart"] = "nearest"
    """Of projects inside each other, it runs the entries of the nearest or of every one; or each has a
    bridge that answers for itself."""
    asks_trust: bool = True
    """It may hold a project's hooks back until the user trusts the project."""
    chains_rewrites: bool = False
    """It gives the project's entry the input that the user's entry answered."""
    marks_repeated_stops: bool = True
    """Its payload says whether a hook has already put this stop off."""
    repeats_start: bool = False
    """The event that stands for `SessionStart` comes many times in a session."""
    sends_empty_prompts: bool = False
    """Its prompt event also comes with each tool's result, with an empty prompt."""
    exit_code_label: str | None = None
    """What precedes the exit code in a command's output, where nothing else tells that it failed."""
    reply_record: dict[str, str] | None = None
    """The fields that mark a reply in its JSONL transcript, where a stop's payload lacks the last one."""
    transcript_lags: bool = False
    """It writes that late. The reply is there once the timestamp of the stop's payload is."""
    lends_entries: bool = False
    """Other harnesses run its entries too."""
    borrowing_signs: dict[str, str] | None = None
    """If it is one of those: a `field` of its payload, and perhaps a `variable`, that give it away."""
    borrowing_losses: dict[str, str] = {}
    """By event, what it makes of the answers when it runs a project's own hook for Claude."""

    # Hooks in a vendor's dialect, which get entries of their own.
    dialect: str | None = None
    """What the reader calls its own dialect, if not by the harness's name."""
    claude_events: tuple[str, ...] = ()
    """The events beyond `events` at which it understands a hook in Claude's dialect by itself."""
    starts_in_plugin: bool = False
    """It runs a hook of its own dialect in the plugin's folder, or in the handler's `cwd`."""
    flat_answers: bool = False
    """It reads no `hookSpecificOutput`, but the same fields at the top."""
    handler_fields: dict[str, Any] = {}
    """The fields of a handler that it knows, and their types. One of a wrong type may void its whole file."""

    def tools_for(self, matcher: str) -> list[str]:
        """The tools that one alias or `native:` name stands for."""
        if matcher.startswith("native:"):
            return [matcher.removeprefix("native:")]
        return [name for name, tool in self.tools.items() if matcher in tool.aliases]

    def own_event(self, portable: str) -> str | None:
        return next((own for own, event in self.events.items() if event == portable), None)
