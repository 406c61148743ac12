"""An exported plugin's hooks: the dispatcher, and each vendor's entries, which find it in the plugin."""

import shlex
from typing import Any

import msgspec
from msgspec.structs import replace

from inspan.harnesses.base.harness import Harness
from inspan.harnesses.base.hooks import HookSupport
from inspan.harnesses.base.plugin_form import COMMON_ROOT
from inspan.packages.exported import OWN_FOLDER
from inspan.packages.model import Handler, Hook, Package
from inspan.packages.tree import File
from inspan.planning.hooks.delivery import dispatcher_sources, shared_table
from inspan.planning.hooks.entries import HookEntries
from inspan.planning.hooks.launch import launcher
from inspan.planning.hooks.tables import name_map, portable_group
from inspan.planning.naming import Names

_FOLDER = f"{OWN_FOLDER}/hooks"
INSTRUCTIONS = f"{OWN_FOLDER}/instructions.md"
_CONTEXT = f"{OWN_FOLDER}/context.py"
_CONTEXT_SCRIPT = f"""\
import json, os

root = os.environ["PLUGIN_ROOT"]
with open(os.path.join(root, {INSTRUCTIONS!r}), encoding="utf-8") as file:
    text = file.read().replace({COMMON_ROOT!r}, root)
print(json.dumps({{"context": text}}))
"""


class _ExportedEntries(HookEntries):
    """The shell of an entry has the plugin's folder as `$0`."""

    @property
    def missing(self) -> str:
        return (
            "This call is blocked, because the guard of a plugin cannot run. "
            "Ask the user to install python3, 3.11 or later, or to install the plugin again"
        )

    def _command(self, event: str, vendor_handler: str | None, *, blocks: bool) -> dict[str, str]:
        assert self.harness.plugin_form
        root, run = self.harness.plugin_form.root, f'"$0/{_FOLDER}/run"'
        steps = [f"[ -f {run} ] && . {run}" if vendor_handler else f"[ -f {run} ] && (. {run}) && exit"]
        if blocks:
            steps.append(self._denial(event))
        else:
            # One vendor also loads another's file, and then leaves the folder empty.
            steps += ['[ -z "$0" ] || echo "A hook did not run: it needs python3, 3.11 or later" >&2']
        arguments = shlex.join([self.harness.name, event, *([vendor_handler] if vendor_handler else [])])
        return {self.hooks.command_key: f'sh -c {shlex.quote("; ".join(steps))} "{root}" {arguments}'}


def with_context(package: Package) -> tuple[Package, dict[str, File]]:
    """The package with a hook that gives the model `INSTRUCTIONS` as a session starts, and its script."""
    handler = Handler(f'"$INSPAN_PYTHON" -I -S ${{PLUGIN_ROOT}}/{_CONTEXT}')
    hook = Hook(name="(instructions)", file=_CONTEXT, event="SessionStart", handlers=(handler,))
    return replace(package, hooks=(hook, *package.hooks)), {_CONTEXT: File(_CONTEXT_SCRIPT.encode())}


def exported_hooks(
    package: Package, harness: Harness, hooks: HookSupport, names: Names
) -> tuple[dict[str, list[Any]], dict[str, File]]:
    """A harness's entries by event, and the files that they need."""
    groups = [portable_group(package.name, hook) for hook in package.hooks]
    delivered = name_map(names, [package])
    entries = _ExportedEntries(harness, hooks, [package], groups, names, delivered)
    events: dict[str, list[Any]] = {}
    for own in entries.by_plugin().values():
        for event, values in own.items():
            events.setdefault(event, []).extend(values)
    if not events:
        return {}, {}
    names_file = f"{harness.name}-names.json"
    table = shared_table([package], groups, harness.target) | entries.table()
    table |= {"home": None, "exported": True, "roots": {package.name: "/.."}, "names": names_file}
    files = dispatcher_sources() | {
        "run": File(launcher(f'"$0/{OWN_FOLDER}"').encode()),
        names_file: File(msgspec.json.encode(delivered)),
        f"{harness.name}.json": File(msgspec.json.encode(table)),
    }
    return events, {f"{_FOLDER}/{name}": file for name, file in files.items()}
