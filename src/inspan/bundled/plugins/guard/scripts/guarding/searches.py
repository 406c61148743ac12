"""Searches through many files. One is denied when it would show a line of a secret file, or hunts for one."""

from __future__ import annotations

import os

from . import Denied
from .globs import braces, filter_matches, is_glob, name_matches
from .place import Place
from .secret_files import has_secret_name, read, secrets_under
from .words import UNKNOWN, Arguments, unquoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

GREPS = {"grep", "egrep", "fgrep", "zgrep"}
SEARCHERS = GREPS | {"rg", "ag", "ack"}
HUNTED = {"key", "apikey", "secret", "secretkey", "token", "password", "passwd", "privatekey"}
_VALUED = (
    "-e -f -A -B -C -m --regexp --file --include --exclude --exclude-dir --context --max-count "
    "--after-context --before-context -d --directories"
)
_VALUED_BY_RG = (
    "-g -t -T -r -j -M -d -E --glob --iglob --type --type-not --replace --max-depth --sort --color"
)
_NAMES_ONLY = "-l -c -q --files-with-matches --files-without-match --count --quiet --files --name-only"


class Search:
    """Its defaults are those of `grep -r`, which reads every file."""

    def __init__(self, patterns: list[str]) -> None:
        self.patterns = patterns
        """Regular expressions. An empty one stands for any line."""
        self.included: list[str] = []
        self.excluded: list[str] = []
        self.ignores_case = self.follows_links = self.skips_hidden = self.skips_ignored = False
        self.filter_overrides = True
        """Whether a file that `included` names is read even when it is hidden or ignored, as in ripgrep."""

    def check_folder(self, root: str, place: Place) -> None:
        for path in secrets_under(root, follow_links=self.follows_links):
            relative = os.path.relpath(path, root)
            naming = [glob for glob in self.included if _names(glob, path, relative, place)]
            if (self.included and not naming) or self._excludes(relative):
                continue
            is_aimed = any(has_secret_name(each.replace("*", "")) for glob in naming for each in braces(glob))
            if is_aimed or (self._would_show(path) and not self._skips(relative, naming, place.at(root))):
                self._deny(path, place)

    def check_file(self, path: str, place: Place) -> None:
        relative = place.shown(path)
        is_included = not self.included or any(_names(glob, path, relative, place) for glob in self.included)
        if is_included and not self._excludes(relative) and self._would_show(path):
            self._deny(path, place)

    def _excludes(self, relative: str) -> bool:
        return any(filter_matches(relative, each) for each in self.excluded)

    def _deny(self, path: str, place: Place) -> None:
        raise Denied(
            f"this search reaches {place.shown(path)}, which holds secrets. "
            "Search a narrower folder or kind of file, or exclude that file."
        )

    def _skips(self, relative: str, naming: list[str], root: Place) -> bool:
        if naming and self.filter_overrides:
            relative = os.path.dirname(relative)  # Its folders must still be entered.
            if not relative or any(name_matches(os.path.basename(relative), each) for each in naming):
                return False
        if self.skips_hidden and any(part.startswith(".") for part in relative.split(os.sep)):
            return True
        if not self.skips_ignored:
            return False
        rules = [line for name in (".ignore", ".rgignore") for line in read(root.locate(name)).split()]
        if any(filter_matches(relative, rule) for rule in rules) and not any("!" in rule for rule in rules):
            return True
        # A folder that is searched by name is read even if it is ignored.
        asked = f"{root.folder}\0{relative}\0"
        return root.ask_git("check-ignore", "--no-index", "--stdin", "-z", given=asked) == [relative]

    def _would_show(self, path: str) -> bool:
        import re
        import warnings

        text, flags = read(path), re.MULTILINE | (re.IGNORECASE if self.ignores_case else 0)
        warnings.simplefilter("ignore", FutureWarning)
        for pattern in self.patterns:
            words = {re.sub("[^a-z]", "", word) for word in pattern.lower().split("|")}
            if words & HUNTED or UNKNOWN in pattern or "[:" in pattern:
                return True
            try:
                if re.search(pattern.replace(r"\<", r"\b").replace(r"\>", r"\b"), text, flags):
                    return True
            except re.error:  # A syntax that Python lacks might match anything.
                return True
        return False


def _names(glob: str, path: str, relative: str, place: Place) -> bool:
    if "/" in glob:
        return filter_matches(relative, glob) or filter_matches(place.shown(path), glob)
    return filter_matches(os.path.basename(path), glob)


def _escaped(text: str) -> str:
    return "".join(f"\\{char}" if char in "\\.^$*+?()[]{}|" else char for char in text)


def _from_basic(pattern: str) -> str:
    """In grep's basic syntax, a backslash gives these characters their meaning instead of taking it."""
    for char in "|+?(){}":
        pattern = char.join(piece.replace(char, f"\\{char}") for piece in pattern.split(f"\\{char}"))
    return pattern


def _add_filters(search: Search, globs: list[str], types: list[str]) -> None:
    search.included += [glob for glob in globs if not glob.startswith("!")]
    search.excluded += [glob[1:] for glob in globs if glob.startswith("!")]
    if types and not search.included:  # Of ripgrep's types, these two hold `.env`.
        search.included = ["*env*" if each in ("sh", "all") else f"*.{each}" for each in types]
        search.filter_overrides = False


def check_search_tool(given: dict[str, Any], native: dict[str, Any], traits: list[str], place: Place) -> None:
    query, globs = given.get("query"), given.get("globs", [])
    if not query or query == native.get("Pattern") or (globs == [query] and query not in _filters(native)):
        return  # It only lists names.
    search = Search([_escaped(query) if native.get("literal") else query])
    # Claude takes several globs in one string.
    pieces = [piece for glob in globs for each in braces(glob) for piece in each.replace(",", " ").split()]
    _add_filters(search, pieces, [native["type"]] if native.get("type") else [])
    search.ignores_case = "matches-case" not in traits or bool(native.get("-i"))
    search.skips_ignored, search.skips_hidden = True, "skips-hidden" in traits
    search.filter_overrides &= "filter-keeps-ignores" not in traits
    for path in given.get("paths") or ["."]:
        place.check(path)
        search.check_folder(os.path.realpath(place.locate(path or ".")), place)


def _filters(native: dict[str, Any]) -> list[object]:
    return [native.get(key) for key in ("glob", "include", "include_pattern")]


def read_search(program: str, args: list[str], place: Place) -> tuple[Search, Arguments]:
    """The search that a command line asks for. The operands that remain are where it looks."""
    given = Arguments(args, f"{_VALUED} {_VALUED_BY_RG}" if program == "rg" else _VALUED)
    words = given.values("-e --regexp")
    if not words and not given.has("-f --file --files") and given.operands:
        words = [given.operands.pop(0)]
    # A variable that this script has not set may hold any text.
    patterns = [unquoted(each) or UNKNOWN for word in words for each in place.spellings(word)]
    if program == "fgrep" or given.has("-F --fixed-strings"):
        patterns = [_escaped(each) for each in patterns]
    elif program in ("grep", "zgrep") and not given.has("-E -P --extended-regexp --perl-regexp"):
        patterns = [_from_basic(each) for each in patterns]
    if given.has(_NAMES_ONLY) or (program in GREPS and given.has("-L")):
        patterns = []
    elif given.has("-v --invert-match -f --file --passthru"):
        patterns = [""]
    search = Search(patterns)
    search.ignores_case = program == "ag" or given.has("-i -S --ignore-case --smart-case")
    search.follows_links = given.has("-R --dereference-recursive" if program in GREPS else "-L --follow")
    search.excluded = given.values("--exclude --exclude-dir")
    globs = [unquoted(each) for each in given.values("--include -g --glob --iglob")]
    _add_filters(search, globs, given.values("-t --type") if program == "rg" else [])
    if program in ("rg", "ag"):
        unrestricted = len(given.values("-u --unrestricted")) * (2 if program == "ag" else 1)
        search.skips_ignored = not unrestricted and not given.has("--no-ignore --no-ignore-vcs -U")
        search.skips_hidden = unrestricted < 2 and not given.has("--hidden -.")
    return search, given


def check_searcher(program: str, args: list[str], place: Place, fed: list[str] | None) -> None:
    """`fed` are the secret files that `find` or `xargs` adds, or None where the command has no such input."""
    search, given = read_search(program, args, place)
    is_recursive = program not in GREPS or given.has("-r -R --recursive --dereference-recursive")
    is_recursive |= "recurse" in given.values("-d --directories")
    if not search.patterns:
        return  # It shows names or counts, and no lines.
    for path in fed or ():
        search.check_file(path, place)
    reads_here = is_recursive and (fed is None or program in GREPS) and not fed
    for word in given.operands or (["."] if reads_here else []):
        if not is_glob(word) or has_secret_name(word.replace("*", "")):
            place.check(word)
        for path in place.secrets(word):
            search.check_file(path, place)
        for path in place.paths(word) if is_recursive else ():
            search.check_folder(os.path.realpath(path), place)
