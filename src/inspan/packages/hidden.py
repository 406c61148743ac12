"""Hidden text in a plugin. A skill may send a model to any of its plugin's files, so all are searched."""

from codecs import iterdecode
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

import msgspec

from inspan.errors import InspanError
from inspan.packages.invisible import hidden_lines, may_hide, spelled_out
from inspan.packages.manifest import ENTRY
from inspan.packages.model import Component, Note, Package
from inspan.packages.tree import File

_MOST_IN_A_FILE = 10
_MOST_SHOWN = 20
_PAGES = (".md", ".mdc", ".txt")


def hidden_in_file(path: str, file: File) -> list[tuple[int, str]]:
    """The first lines that hide something, in the file or its name. An image or a program has none."""
    found = [] if path.isascii() else [(1, f"in its name, {what}") for _, what in hidden_lines(path)]
    is_binary = not path.lower().endswith(_PAGES) and file.has(b"\0") and not _is_utf8(file)
    if not is_binary and any(map(may_hide, file.windows())):
        found += islice(hidden_lines(file.data.decode("utf-8-sig", errors="replace")), _MOST_IN_A_FILE)
    return found


def hidden_notes(package: Package) -> list[Note]:
    files = package.tree.files
    found = {path: lines for path, file in files.items() if (lines := hidden_in_file(path, file))}
    # An escape in JSON, YAML or TOML is plain to see in the file, but is delivered as the character.
    values: list[tuple[str, int, object]] = [
        (ENTRY, 1, package.tree.declared),
        (package.manifest or ENTRY, 1, (package.description, package.version, package.options)),
        ("(its options)", 1, package.chosen),
        *((part.file, part.line, part) for part in package.components if _may_have_escapes(package, part)),
    ]
    for path, line, value in values:
        text = "" if path in found else "\n".join(_texts(value))
        if text and (first := next(hidden_lines(text), None)):
            found[path] = [(line, first[1])]
    return [_note(package, path, line, what) for path, lines in found.items() for line, what in lines]


def hidden_text_error(notes: Mapping[str, Iterable[Note]], way_past: str) -> InspanError | None:
    """`notes` are by plugin."""
    found = [(plugin, note) for plugin, each in notes.items() for note in each if note.hidden]
    if not found:
        return None
    lines = [f"  {plugin}: {note.file}:{note.line}: {note.reason}" for plugin, note in found[:_MOST_SHOWN]]
    if more := len(found[_MOST_SHOWN:]):
        lines.append(f"  and {more} more")
    plugins = ", ".join(dict.fromkeys(plugin for plugin, _ in found))
    return InspanError(
        "\n".join([f"a model would read text in {plugins} that you cannot see", *lines]),
        hint=f"tell the author, and do without the plugin or that part\nor, if it is harmless, {way_past}",
    )


def _is_utf8(file: File) -> bool:
    try:
        for _ in iterdecode(file.chunks(), "utf-8"):
            pass
    except UnicodeDecodeError:
        return False
    return True


def _may_have_escapes(package: Package, part: Component) -> bool:
    file = package.tree.files.get(part.file)
    return file is None or b"\\" in file.data


def _texts(value: object) -> Iterator[str]:
    pending = [msgspec.to_builtins(value)]
    while pending:
        each = pending.pop()
        if isinstance(each, dict):
            pending += each.items()
        elif isinstance(each, list | tuple):
            pending += each
        elif isinstance(each, str) and not each.isascii() and may_hide(each.encode(errors="ignore")):
            yield each


def _note(package: Package, path: str, line: int, what: str) -> Note:
    """It is about the one component that has the file, if there is one, so that it goes with that."""
    owners = {(str(part.kind), part.name) for part in package.components if part.file == path}
    folders = (
        skill for skill in package.skills if skill.folder is not None and path.startswith(skill.folder)
    )
    owners.update((skill.kind, skill.name) for skill in folders)
    shown = spelled_out(path)
    kind, name = (
        owners.pop() if len(owners) == 1 and path not in (package.manifest, ENTRY) else ("file", shown)
    )
    reason = f"hidden text: {what}"
    return Note(kind=kind, name=name, file=shown, line=line, reason=reason, error=True, hidden=True)
