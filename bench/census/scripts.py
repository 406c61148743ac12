"""Whether a script, where it is delivered, finds what it finds in the source. No script is run."""

import os
import re
from collections.abc import Iterator
from functools import cache
from itertools import takewhile
from pathlib import Path

from bench.census.texts import read, read_json

_JAVASCRIPT = (".js", ".cjs", ".mjs", ".ts")
_SCRIPTS = (".py", ".sh", ".bash", *_JAVASCRIPT)
_FINDS_ITSELF = r"__file__|__dirname|import\.meta|BASH_SOURCE|\$\{?0\b"
_STEP = r"(?<![.\w])\.\.(?![.\w])|\.parent\b|\bdirname\b|\.parents\[(\d)\]"


def is_script(inside: Path) -> bool:
    """Templates and examples are there to be copied into a project, and tests are the author's."""
    folders = {"assets", "templates", "template", "examples", "example", "references", "reference", "tests"}
    is_test = re.search(r"\.(test|spec)\.|__tests__", str(inside))
    return inside.suffix in _SCRIPTS and not folders.intersection(inside.parts) and not is_test


def script_faults(script: Path, root: Path, delivered: Path) -> Iterator[str]:
    if (real := _running(script, delivered)) is None:
        yield "is neither the author's script nor leads to it"
        return
    if os.access(script, os.X_OK) and not os.access(delivered, os.X_OK):
        yield "is not executable"
    if script.suffix in _JAVASCRIPT:
        real = real.resolve()
    if script.suffix == ".js" and _is_module(real, Path(real.anchor)) and not _is_module(script, root):
        yield "is taken for an ES module"
    for way in _reached(script, root):
        if not os.path.exists(os.path.normpath(real.parent / way)):
            yield f"does not find {way}"


def _running(script: Path, delivered: Path) -> Path | None:
    """The file that does the work: the delivered one, or the copy of the source that it names."""
    named = re.findall(rf"""[^\s"']*/{re.escape(script.name)}""", read(delivered))
    copies = [delivered, *(Path(os.path.normpath(delivered.resolve().parent / each)) for each in named)]
    return next((each for each in copies if each.is_file() and read(each) == read(script)), None)


def _is_module(script: Path, top: Path) -> bool:
    """Node looks for the nearest package.json, but not past a node_modules."""
    folders = takewhile(lambda each: each.is_relative_to(top) and each.name != "node_modules", script.parents)
    files = (folder / "package.json" for folder in folders)
    return next((read_json(file).get("type") == "module" for file in files if file.is_file()), False)


@cache
def _reached(script: Path, root: Path) -> list[str]:
    """The ways from a script's folder to the plugin's files that it names, as high as it climbs in a line."""
    text = read(script)
    ways = set()
    if script.suffix in _JAVASCRIPT:
        for module in re.findall(r"""(?:require\(|import\(?|from) ?["'](\.\.?/[^"']+)""", text):
            ways.update(module + ending for ending in ("", *_JAVASCRIPT))
    if re.search(_FINDS_ITSELF, text):
        names = set(re.findall(r"""(?<=["'/])\w[\w.-]*(?:/[\w.-]+)*(?=["'\s])""", text))
        for line in text.split("\n"):
            steps = sum(int(index or 0) + 1 for index in re.findall(_STEP, line))
            height = steps - bool(re.search(r"__file__|BASH_SOURCE|\$\{?0\b|meta\.url", line))
            if steps and re.search(rf"{_FINDS_ITSELF}|(?i:dir|root|here)\b", line):
                ways.update("../" * height + name for name in names)
    places = {way: os.path.normpath(script.parent / way) for way in sorted(ways)}
    return [
        way for way, place in places.items() if place.startswith(f"{root}{os.sep}") and os.path.exists(place)
    ]
