"""What a plugin refers to and does not hold: files, and its own components."""

import posixpath
import re
from collections.abc import Iterator
from urllib.parse import unquote

from inspan.packages.model import Component, Note, Package
from inspan.packages.text import decode, inner_path, line_at

_ROOTED = re.compile(r"\$(?:\{(?:CLAUDE_)?PLUGIN_ROOT\}|(?:CLAUDE_)?PLUGIN_ROOT)\"?/([^\s\"'`;|&()\],:=\\]+)")
_LINK = re.compile(r"\]\((?:<([^<>\n]+)>|([^\s()<>]+))(?: +\"[^\"\n]*\")?\)")
_SUPPORT = re.compile(r"`((?:\./|\.\./)*(?:scripts|references|assets)/[^\s`]+\.\w+)`")
_FENCED = re.compile(r"^[ \t]*(`{3,}+|~{3,}+).*?(?:^[ \t]*\1[`~]*[ \t]*$|\Z)", re.M | re.S)
_NOT_A_PATH = re.compile(r"^[/#~]|^\w[\w+.-]*:|[$*{}<>\[]|\.\.\.")


def broken_references(package: Package) -> list[Note]:
    """A missing file is an error where it is surely needed, and a warning where it may be an example."""
    paths = {"", *package.tree.files}
    paths |= {path[: found.start()] for path in package.tree.files for found in re.finditer("/", path)}
    notes = []

    def report(part: Component, line: int, reason: str, *, error: bool) -> None:
        notes.append(
            Note(kind=part.kind, name=part.name, file=part.file, line=line, reason=reason, error=error)
        )

    def require(part: Component, line: int, written: str, base: str = "", *, error: bool = True) -> None:
        path = inner_path(posixpath.join(base, written))
        if path not in paths and not _NOT_A_PATH.search(written):
            fault = "leaves the plugin" if path is None else "is not in the plugin"
            report(part, line, f"it refers to {written}, which {fault}", error=error)

    for part, line in _shell_lines(package):
        for found in _ROOTED.finditer(line):
            quote = line[found.start() - 1 : found.start()]
            is_cut = quote in ("'", '"') and line[found.end() : found.end() + 1] == " "
            require(part, part.line, found[1] + (line[found.end() :].partition(quote)[0] if is_cut else ""))
    for server in package.servers:
        for word in (server.command, *server.args, *server.env.values(), server.cwd or ""):
            if written := word.partition("${PLUGIN_ROOT}/")[2]:
                require(server, server.line, written)
        program = package.tree.files.get(server.command.partition("${PLUGIN_ROOT}/")[2])
        if program and not program.executable:
            report(server, server.line, f"{server.command} is not executable", error=False)

    documents = (*package.skills, *package.agents)
    known = {name for part in documents for name in (part.name, *part.aliases)}
    member = re.compile(rf"(?<![\w.@:-]){re.escape(package.name)}:([a-z][\w-]*\w)(?![\w*:-])")
    for part in (*documents, *filter(None, [package.instructions])):
        text, folder = decode(package.tree.files[part.file].data), posixpath.dirname(part.file)
        prose = _blank(_FENCED, text)
        for found in _ROOTED.finditer(prose):
            require(part, line_at(prose, found.start()), found[1].rstrip(".!?"))
        for found in _SUPPORT.finditer(prose) if part.file.endswith("SKILL.md") else ():
            if found[1] not in paths and f"]({found[1]}" not in prose:
                require(part, line_at(prose, found.start()), found[1], folder, error=False)
        for found in member.finditer(prose):
            if found[1] not in known:
                reason = f"it refers to {found[0]}, and the plugin has no such skill or agent"
                report(part, line_at(prose, found.start()), reason, error=False)
        prose = _blank(re.compile(r"`[^`\n]*`"), prose)
        for found in _LINK.finditer(prose):
            written = unquote(re.split(r"[#?]", found[1] or found[2])[0])
            if "." in written or "/" in written:
                # Instructions land in the user's project, so their links may mean its files.
                require(
                    part, line_at(prose, found.start()), written, folder, error=part.kind != "instructions"
                )
    return list(dict.fromkeys(notes))


def _shell_lines(package: Package) -> Iterator[tuple[Component, str]]:
    for hook in package.hooks:
        yield from ((hook, handler.command) for handler in hook.handlers)
    for vendor_hook in package.vendor_hooks:
        yield from (
            (vendor_hook, str(each.get("command") or each.get("bash"))) for each in vendor_hook.handlers
        )


def _blank(code: re.Pattern[str], text: str) -> str:
    """The text without its code, where paths are examples, and with every line still in its place."""
    return code.sub(lambda found: "\n" * found[0].count("\n"), text)
