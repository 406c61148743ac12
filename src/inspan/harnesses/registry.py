"""The list of harnesses. A harness's module is imported only when it is asked for."""

import os
import sys
from collections.abc import Collection, Iterable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from inspan.errors import InspanError, nearest
from inspan.harnesses.base.target import SKILLS, Target

if TYPE_CHECKING:
    from inspan.harnesses.base.harness import Harness

BUILT_IN = "inspan"
"""The harness that every scope has."""
HARNESSES = {
    "claude": "claude.Claude",
    "codex": "codex.Codex",
    "opencode": "opencode.OpenCode",
    "antigravity": "antigravity.Antigravity",
    "gemini": "gemini.Gemini",
    "copilot": "copilot.Copilot",
    "cursor": "cursor.Cursor",
    "pi": "pi.Pi",
    "qwen": "qwen.Qwen",
    "cline": "cline.Cline",
    BUILT_IN: "builtin.BuiltIn",
}
"""Each name, in the order of reports, with its module in this package and its class."""
HOOK_FILES = {
    ".claude/settings.json": "claude",
    ".codex/hooks.json": "codex",
    ".opencode/plugins/inspan.js": "opencode",
    ".agents/hooks.json": "antigravity",
    ".gemini/settings.json": "gemini",
    ".github/hooks/inspan.json": "copilot",
    ".cursor/hooks.json": "cursor",
    ".pi/extensions/inspan.js": "pi",
    ".qwen/settings.json": "qwen",
    ".cline/plugins/inspan.js": "cline",
}
"""Each one's `hook_file` in a project, so that committed entries are found without importing them all."""


@cache
def load(name: str) -> "type[Harness]":
    module, _, member = HARNESSES[name].partition(".")
    harness: type[Harness] = getattr(import_module(f"{__package__}.{module}"), member)
    return harness


def selected(target: Target) -> "list[Harness]":
    return [load(name)(target) for name in target.harnesses]


def check_harnesses(names: Iterable[str], where: str = "") -> None:
    for name in names:
        if name not in HARNESSES:
            raise InspanError(f"unknown harness {name!r}{where}", hint=nearest(name, HARNESSES))


def detect() -> list[str]:
    """The harnesses on this machine."""
    return [name for name in HARNESSES if name != BUILT_IN and load(name).is_present()]


def reserved_names(kind: str) -> set[str]:
    """Those of every harness, selected or not, so that a name does not depend on who installs."""
    return {reserved for name in HARNESSES for reserved in load(name).reserved.get(kind, ())}


def survey(
    root: Path, harnesses: Collection[str], *, user: bool, home: Path, vendored: bool = False
) -> Target:
    """Look at a project, or at the user's home, for all that these harnesses' plans depend on."""
    check_harnesses(harnesses)
    root, home = root.resolve(), home.resolve()
    chosen = [load(name) for name in HARNESSES if name in harnesses or name == BUILT_IN]
    folders = {
        each.name: _spell(each.user_folder(root), root) if user else each.project_folder for each in chosen
    }
    shared = os.path.realpath(root / SKILLS)
    own_skills = {
        each.name: root / folders[each.name] / "skills" for each in chosen if each.needs_links(user=user)
    }
    state = _spell(home / "global", root) if user else ".inspan"
    target = Target(
        harnesses=tuple(each.name for each in chosen),
        user=user,
        root=root.as_posix(),
        state=state,
        home=home.as_posix(),
        python=Path(os.path.realpath(getattr(sys, "_base_executable", sys.executable))).as_posix(),
        folders=folders,
        real_paths={each: Path(os.path.realpath(root / each)).as_posix() for each in (SKILLS, state)},
        vendored=vendored,
        # Git for Windows checks a committed link out as a file that holds the path.
        links=os.name != "nt" and not vendored,
        windows=os.name == "nt",
        for_windows=os.name == "nt",
        # Either folder may be reached through a link, as in a home that is kept in a dotfiles repository.
        ways_to_skills={
            name: Path(os.path.relpath(shared, os.path.realpath(folder))).as_posix()
            for name, folder in own_skills.items()
            if folder.drive == root.drive
        },
    )
    return replace(target, surveys={each.name: each(target).survey() for each in chosen})


def _spell(path: Path, root: Path) -> str:
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
