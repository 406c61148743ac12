"""The servers that a project file declares. Each is delivered as a package that holds nothing else."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from inspan.errors import InspanError
from inspan.install.project.file import Project
from inspan.install.project.scope import LOCAL_FILE, PROJECT_FILE
from inspan.packages.names import NAME_RULE, is_safe_name
from inspan.packages.read import read_package
from inspan.packages.tree import File, Tree
from inspan.packages.variables import PROJECT_DIR

_SECRET_NAME = (
    r"(?i)(token|secret|passw(or)?d|passphrase|credentials?|authorization|cookie|api[-_]?key"
    r"|(^|[-_.])(key|pass|pwd|pat|auth|sig))$"
)
_SECRET_VALUE = r"(?i)^(bearer|basic) \S|(?<![\w-])(sk-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-)[\w-]{16,}"
_RANDOM_VALUE = r"(?=.*\d)(?=.*[A-Za-z])[\w-]*[A-Za-z0-9]{20}[\w=-]*"
_LOGIN = r"://[^/@\s:]*:([^/@\s]+)@|^https?://([^/@\s:]+)@"
_REFERENCE = r"\$\{[^{}]+\}"


def server_tree(project: Project, package: str) -> Tree:
    """Its entry has the fields of a server in `.mcp.json`."""
    file = LOCAL_FILE if package in project.personal else PROJECT_FILE
    entry = project.servers[name := package.removeprefix("mcp.")]
    if not is_safe_name(name) or not is_safe_name(package):
        raise InspanError(f"{file}: {name!r} cannot be a server's name", hint=NAME_RULE)
    launch = {field: _from_root(entry[field]) for field in ("command", "args", "cwd") if field in entry}
    tree = Tree(
        {".mcp.json": File(msgspec.json.encode({"mcpServers": {name: entry | launch}}, order="sorted"))}
    )
    read = read_package(package, tree)
    if not read.servers or read.servers[0].unread:
        unknown = [f"`{field}` is not a field of a server" for each in read.servers for field in each.unread]
        raise InspanError(
            f"{file}, server {name}: {unknown[0] if unknown else read.notes[0].reason}",
            hint="a server has `url` and `headers`, or `command`, `args` and `env`",
        )
    if place := next(_written_secrets(entry), None):
        raise InspanError(
            f"{file}, server {name}: {place} looks like a secret, which would be copied to other files",
            hint="refer to a variable in its place, as in '${TOKEN}', in single quotes on a command line\n"
            "or, if it is no secret, make it a variable's default: '${NAME:-value}'",
        )
    return tree


def _from_root(value: object) -> object:
    """A relative path starts at the project, wherever the harness was started."""
    if isinstance(value, list):
        return [_from_root(each) for each in value]
    if isinstance(value, str) and value.split("/")[0] in (".", ".."):
        return f"${{{PROJECT_DIR}}}/{value.removeprefix('./')}"
    return value


def _written_secrets(entry: dict[str, Any]) -> Iterator[str]:
    """Where a secret stands in place of a reference. The value itself is never repeated."""
    for field, value in entry.items():
        if isinstance(value, dict):
            for key, text in value.items():
                is_random = field in ("env", "headers") and re.fullmatch(_RANDOM_VALUE, str(text))
                if isinstance(text, str) and (is_random or _is_secret(key, text)):
                    yield f"the value of {key}"
    words = [str(word) for word in (entry.get("url", ""), *entry.get("args", ()))]
    for before, word in zip(["", *words], words, strict=False):
        pairs = re.findall(r"([\w.-]+)(?:=|: )([^&]*)", word)
        option = (
            before if before.startswith("-") and "=" not in before and not word.startswith("-") else "word"
        )
        if any(_is_secret(key, text) for key, text in [(option, word), *pairs]):
            yield "a part of its URL" if "url" in entry else "one of its arguments"


def _is_secret(key: str, text: str) -> bool:
    logins = ["".join(found) for found in re.findall(_LOGIN, re.sub(_REFERENCE, "$", text))]
    if any(login != "$" for login in logins):
        return True
    if not text or re.search(_REFERENCE, text) or text.startswith(("/", "./", "~/")):
        return False
    return bool(re.search(_SECRET_NAME, key) or re.search(_SECRET_VALUE, text))
