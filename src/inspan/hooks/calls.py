"""One event as handlers see it: the same fields, whichever harness and tool it came from."""

from __future__ import annotations

from .process import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

PATCH = ("file.edit", "file.write")
"""The aliases of a tool that takes a patch, which can do both."""

# For each alias, its portable fields, and what the harnesses' tools call them.
_FILE: dict[str, tuple[str, ...]] = {
    "path": ("file_path", "filePath", "path", "notebook_path", "AbsolutePath", "TargetFile", "include")
}
_FIELDS: dict[str, dict[str, tuple[str, ...]]] = {
    "shell": {"command": ("command", "CommandLine")},
    "file.read": _FILE,
    "file.write": _FILE,
    "file.edit": _FILE,
    "search.files": {
        "query": ("pattern", "query", "Query", "Pattern"),
        "path": ("path", "paths", "file_path", "dir_path", "SearchPath", "SearchDirectory"),
    },
    "search.web": {"query": ("query", "search_term")},
}
_PATCH_FIELDS = ("command", "patchText", "patch", "input")
_PATCH_HEADERS = ("*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:")


class Call:
    """`aliases` are the portable names of the native `tool`. `again` marks a Stop that a hook has put off."""

    def __init__(
        self,
        event: str,
        context: dict[str, str],
        tool: str = "",
        aliases: Sequence[str] = (),
        native_input: Any = None,
        *,
        output: str | None = None,
        again: bool = False,
    ) -> None:
        self.event, self.context, self.output, self.again = event, context, output, again
        self.tool, self._aliases = tool, tuple(aliases)
        self._fields = _FIELDS.get(aliases[0], {}) if aliases else {}
        self._read({} if native_input is None else native_input)

    def _read(self, native: Any) -> None:
        self.native_input, self.aliases = native, self._aliases
        fields = native if isinstance(native, dict) else {"patch": native}
        values = {
            name: [text for key in keys for text in _texts(fields.get(key))]
            for name, keys in self._fields.items()
        }
        command = "".join(values.get("command", ()))
        # Codex applies a patch that is given to `apply_patch` inside a shell command.
        if "file.edit" in self.aliases or ("apply_patch" in command and "*** Begin Patch" in command):
            patch = "\n".join(text for key in _PATCH_FIELDS for text in _texts(fields.get(key)))
            values["path"] = values.get("path", []) + _patch_paths(patch)
            self.aliases += PATCH if command else ()
        self.input: dict[str, Any] = {name: found[0] for name, found in values.items() if found}
        if "path" in self.input:
            self.input["paths"] = list(dict.fromkeys(values["path"]))

    def matches(self, matcher: Sequence[str]) -> bool:
        native = f"native:{self.tool}"
        return not matcher or not self.tool or any(name in self.aliases or name == native for name in matcher)

    def rewrite(self, answer: dict[str, Any]) -> None:
        """Lays a transform's fields over the input. One that is not portable is taken as the tool's own."""
        changes = {name: value for name, value in answer.items() if value != self.input.get(name)}
        if not changes:
            return
        if not isinstance(self.native_input, dict):
            raise Failure(f"answered an input, but that of {self.tool} cannot be rewritten")
        if "paths" in self.input and "paths" in changes:
            paths = changes.pop("paths")
            changes.setdefault("path", paths[0] if isinstance(paths, list) and len(paths) == 1 else None)
        native = dict(self.native_input)
        for name, value in changes.items():
            key = name
            if name in self.input:
                key = next((key for key in self._fields.get(name, ()) if key in native), "")
                if not key or not isinstance(value, str):
                    raise Failure(f"answered a {name} that {self.tool} cannot take")
            native[key] = value
        self._read(native)

    def message(self, matcher: Sequence[str]) -> dict[str, Any]:
        """What a handler reads. Of a tool's aliases, it is told the one that its group asked for."""
        portable = next((name for name in (*matcher, *self.aliases) if name in self.aliases), None)
        return {
            "version": 1,
            "event": self.event,
            "tool": {"portable": portable, "native": self.tool} if self.tool else None,
            "input": self.input,
            "native_input": self.native_input,
            **({"output": self.output or ""} if self.event == "PostToolUse" else {}),
            "context": self.context,
        }


def _texts(value: object) -> list[str]:
    return [text for text in (value if isinstance(value, list) else [value]) if isinstance(text, str)]


def _patch_paths(patch: str) -> list[str]:
    lines = (line.strip() for line in patch.split("\n"))
    return [line.partition(":")[2].strip() for line in lines if line.startswith(_PATCH_HEADERS)]
