"""Makes what a plugin's Markdown refers to resolve from where it is delivered."""

import posixpath
import re
from collections.abc import Iterable
from functools import cached_property

from inspan.harnesses.base.target import SKILLS, Target
from inspan.packages.model import Package
from inspan.packages.names import MAX_NAME
from inspan.packages.text import has, run_start
from inspan.packages.tree import File
from inspan.planning.mentions import bare_mentions
from inspan.planning.naming import Named, Names

# Each pattern starts with a literal, which `re` finds quickly: they run over all of a plugin's Markdown.
# A `plugin:name` is found by its colon, and then its plugin is looked for before that.
_MEMBER = re.compile(rb":(?<=[A-Za-z0-9]:):?([A-Za-z0-9][\w-]*)((?::[A-Za-z0-9][\w-]*)*)")
_OWNER = re.compile(rb"(?<![\w.@:-])(?<![\w.]/)(?<!run )[A-Za-z0-9][\w.-]*")
_IN_NAMES = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
_IN_PATHS = _IN_NAMES + b"/@+"
_LONGEST_PATH = 256
_SERVER = rb"mcp__[\w-]+?(?=__|(?![\w-]))"
_PARENT = rb"\.\./(?<![\w./}-]...)[\w./@+-]*"
# Such as `${CLAUDE_SKILL_DIR}/../../scripts` or `<base directory>/..`, up to the first name on the way down.
_ABOVE = rb"""(\$\w+|\$?\{[\w-]+\}|<[\w' -]+>)("?)/(\.\.(?:/\.\.)*(?:/[\w.@+-]*\w)?)"""
_SKILL_FOLDER = rb"(?i)skill(?!s)|(?<![a-z])base[ _-]?dir"
_VARIABLE = (
    rb"\$(\{)?(?:CLAUDE_|CURSOR_|COPILOT_)?(PLUGIN_ROOT|PLUGIN_DATA|(?<=CLAUDE_)SKILL_DIR|extensionPath)"
    rb"""(?(1)\}|\b)(?="?(/[\w./@+-]*)?)"""
)
_VARIABLE_STARTS = [
    sign + start
    for sign in (b"$", b"${")
    for start in (b"CLAUDE_", b"CURSOR_", b"COPILOT_", b"PLUGIN_", b"ext")
]

# This one is tried at every byte, so it runs only for a plugin that has a nested SKILL.md.
_SKILL_FILE = rb"(?<![\w./@+}-])(?:\$\{?CLAUDE_SKILL_DIR\}?/)?(?!\.\./)([\w./@+-]*SKILL\.md)"


def delivered_as(inside: str) -> str:
    """The name of a skill's file once delivered. Some harnesses would list a deeper SKILL.md as a skill."""
    return f"{inside.removesuffix('.md')}.nested.md" if inside.endswith("/SKILL.md") else inside


class References:
    def __init__(self, package: Package, names: Names, target: Target) -> None:
        self._package, self._names, self._target = package, names, target
        self._root = "." if package.origins else target.plugin_root(package.name)
        self.delivered = {(named.kind, named.name): named.delivered for named in names.of(package.name)}
        self.mentions: set[str] = set()
        """The other plugins that a `plugin:name` was looked up in, installed or not."""
        self._visited: set[str] = set()
        """The files and folders in the plugin's own folder that a text sends the model to."""
        self.skill_folders = {
            skill.folder: f"{SKILLS}/{self.delivered['skill', skill.name]}/"
            for skill in package.skills
            if skill.folder is not None
        }
        # Claude's names for the tools of a plugin's own servers.
        self._tools = {
            _tools_of(prefix + alias): _tools_of(self.delivered["mcp", server.name])
            for server in package.servers
            for alias in (server.name, *server.aliases)
            for prefix in ("", *(f"plugin_{name}_" for name in package.own_names))
        }

    def follow(
        self,
        text: bytes,
        source: str,
        place: str | None = None,
        *,
        shared: bool = False,
        linked: bool = False,
    ) -> bytes:
        """The text of the tree's file `source`, for the file `place`, or for a prompt when that is None.

        Paths are absolute, since a harness may start in any folder, except in a `shared` file.
        From a `linked` skill, `..` leads to different places for different readers.
        """
        if place is not None and self._nested and b"SKILL.md" in text:
            text = re.sub(_SKILL_FILE, lambda found: self._skill_file(found, source), text)
        if b"/.." in text:
            text = re.sub(_ABOVE, lambda found: self._above_skill(found, source, place), text)
        if b"../" in text:
            text = re.sub(_PARENT, lambda found: self._parent(found[0], source, place, shared, linked), text)
        return self._follow_names(text, place, shared)

    def lead_to_the_plugin(self) -> bool:
        """Whether a text so far sends the model into the plugin's own folder. Ask before `shared_pages`."""
        return bool(self._visited)

    def shared_pages(self) -> dict[str, File]:
        """The Markdown in the plugin's own folder that the texts so far lead to, with its names followed.

        Its relative paths hold there as they are.
        """
        tree, pages = self._package.tree, {}
        while self._visited:
            place = self._visited.pop()
            for path in (place,) if place in tree.files else tree.under(place):
                if path.endswith(".md") and path not in pages:
                    file = tree.files[path]
                    pages[path] = file.with_data(self._follow_names(file.data, None, shared=False))
                    self._visited.update(filter(None, (self._inside(each, path) for each in _pages_in(file))))
        return pages

    def _follow_names(self, text: bytes, place: str | None, shared: bool) -> bytes:
        text = self._rename(self._rename_bare(text) if self._renamed else text)
        if self._tools and b"mcp__" in text:
            text = re.sub(_SERVER, lambda found: self._tools.get(found[0], found[0]), text)
        if has(text, *_VARIABLE_STARTS, by=b"$"):
            text = re.sub(_VARIABLE, lambda found: self._variable(found, place, shared), text)
        return text

    def follow_value(self, value: object, source: str) -> object:
        """The same for each string in a frontmatter value."""
        if isinstance(value, str):
            return self.follow(value.encode(), source).decode()
        if isinstance(value, list | tuple):
            return [self.follow_value(item, source) for item in value]
        if isinstance(value, dict):
            return {key: self.follow_value(item, source) for key, item in value.items()}
        return value

    def sibling(self, kind: str, name: str) -> str:
        """The delivered name of one of this plugin's components, or `name` when there is none such."""
        own = (named for named in self._names.of(self._package.name) if named.kind == kind)
        return _find(own, name, command=False) or name

    @cached_property
    def _renamed(self) -> dict[tuple[str, str], tuple[bytes, bytes]]:
        """By kind and written name, what a mention becomes: after a slash, and elsewhere."""
        renamed = {}
        for kind in ("skill", "agent"):
            own = [named for named in self._names.of(self._package.name) if named.kind == kind]
            meanings: dict[str, list[Named]] = {}
            for named in own:
                for written in {named.name, *named.aliases} - {""}:
                    meanings.setdefault(written, []).append(named)
            for written, parts in meanings.items():
                if all(named.delivered == written for named in parts):
                    continue
                if len(parts) == 1 or any(named.name == written for named in parts):
                    called, other = (_find(parts, written, command=flag) or written for flag in (True, False))
                    if {called, other} != {written}:
                        renamed[kind, written] = (called.encode(), other.encode())
        return renamed

    def _rename_bare(self, text: bytes) -> bytes:
        found = [
            (start, end, called if text.startswith(b"/", start - 1) else other)
            for (kind, written), (called, other) in self._renamed.items()
            for start, end in bare_mentions(text, kind, written)
        ]
        pieces, done = [], 0
        for start, end, name in sorted(found):
            if start >= done:
                pieces += [text[done:start], name]
                done = end
        return b"".join([*pieces, text[done:]]) if pieces else text

    def _rename(self, text: bytes) -> bytes:
        pieces, done = [], 0
        for member in _MEMBER.finditer(text):
            colon = member.start()
            start = run_start(text, colon, _IN_NAMES, MAX_NAME)
            if start < done or not (owner := _OWNER.match(text, start, colon)):
                continue
            plugin = owner[0].decode()
            if plugin in self._package.own_names:
                plugin = self._package.name
            else:
                self.mentions.add(plugin)
            if outline := self._names.of(plugin):
                usable = [named for named in outline if named.kind != "mcp"]
                command = text[start - 1 : start] == b"/"
                # A command in a folder has a colon in its own name.
                for end in (member.end(2), member.end(1)):
                    if name := _find(usable, text[member.start(1) : end].decode(), command=command):
                        pieces += [text[done:start], name.encode()]
                        done = end
                        break
        return b"".join([*pieces, text[done:]]) if pieces else text

    def _skill_file(self, found: re.Match[bytes], source: str) -> bytes:
        inside = self._inside(found[1].decode(), source)
        return delivered_as(f"/{found[0].decode()}")[1:].encode() if inside in self._nested else found[0]

    def _parent(self, written: bytes, source: str, place: str | None, shared: bool, linked: bool) -> bytes:
        path = written.rstrip(b"./").decode()  # Whatever ends the sentence stays as it is.
        if not path or (inside := self._inside(path, source)) is None:
            return written
        there = self._visit(inside, place)
        # In a home, skills are also reached through links at another depth, so only siblings stay relative.
        is_near = not self._target.user or there.startswith(SKILLS)
        if linked and place is not None:
            is_near = there.split("/")[:3] == place.split("/")[:3]
        if place is not None and is_near:
            there = posixpath.relpath(f"/{there}", f"/{posixpath.dirname(place)}")
        elif not shared:
            there = self._target.absolute(there)
        return there.encode() + written[len(path) :]

    def _above_skill(self, found: re.Match[bytes], source: str, place: str | None) -> bytes:
        """What lies above a delivered skill is not its plugin."""
        folder = next(filter(source.startswith, self.skill_folders), None)
        if folder and re.search(_SKILL_FOLDER, found[1]):
            inside = posixpath.normpath(folder + found[3].decode())
            if inside == "." or inside in self._package.tree.places:
                there = posixpath.normpath(self._visit(inside, place))
                return self._target.absolute(there).encode() + found[2]
        return found[0]

    def _visit(self, inside: str, place: str | None) -> str:
        """Where the reader of `place` finds a file or folder of the tree."""
        there = f"{self._root}/{inside}"
        if place is not None:
            for folder, delivered in self.skill_folders.items():
                if f"{inside}/".startswith(folder):
                    there = (delivered + delivered_as(inside[len(folder) :])).rstrip("/")
        if there == f"{self._root}/{inside}":
            self._visited.add(inside)
        return there

    def _inside(self, path: str, source: str) -> str | None:
        """Where a path in the file `source` leads: from that file, or else from the folder of its skill."""
        starts = (posixpath.dirname(source), *filter(source.startswith, self.skill_folders))
        places = (posixpath.normpath(posixpath.join(start, path)) for start in starts)
        return next((place for place in places if place in self._package.tree.places), None)

    def _variable(self, found: re.Match[bytes], place: str | None, shared: bool) -> bytes:
        if found[2] in (b"PLUGIN_ROOT", b"extensionPath"):
            if inside := (found[3] or b"").rstrip(b".").strip(b"/"):
                self._visited.add(posixpath.normpath(inside.decode()))
            return (self._root if shared else self._target.absolute(self._root)).encode()
        if found[2] == b"PLUGIN_DATA":
            return found[0] if shared else self._target.plugin_data(self._package.name).encode()
        return self._target.absolute("/".join(place.split("/")[:3])).encode() if place else found[0]

    @cached_property
    def _nested(self) -> set[str]:
        """The files that `delivered_as` renames."""
        tree = self._package.tree
        return {
            path
            for folder in self.skill_folders
            for path in tree.under(folder)
            if path.endswith("/SKILL.md", len(folder))
        }


def _pages_in(file: File) -> set[str]:
    text = file.data
    ends = (found.end() for found in re.finditer(rb"\.md\b", text))
    return {text[run_start(text, end, _IN_PATHS, _LONGEST_PATH) : end].decode() for end in ends}


def _tools_of(server: str) -> bytes:
    return b"mcp__" + re.sub(r"[^A-Za-z0-9_-]", "_", server).encode()


def _find(outline: Iterable[Named], name: str, *, command: bool) -> str | None:
    """Where a skill and a command share a name, `/plugin:name` means the command."""
    matches = [named for named in outline if name == named.name or name in named.aliases]
    matches.sort(key=lambda named: (named.name.endswith("-command") != command, named.name != name))
    return matches[0].delivered if matches else None
