"""One address for all the spellings of a source, and the patterns that match addresses."""

import os
import re
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from msgspec import Struct

_COMMAND = "command:"
_USUAL_PORTS = {"https": "443", "http": "80", "ssh": "22", "git": "9418"}
_URL = r"(?:git\+)?(?P<scheme>\w+)://(?:(?P<login>[^/]*)@)?(?P<host>[^/]*)(?P<path>.*)"
_SCP = r"(?:(?P<login>[^/@]*)@)?(?P<host>\[[^]]*\]|[^/:]*):(?P<path>.*)"
_HOST = r"(?:[\w.*-]+|\[[0-9a-f:.]+\])(?::[\d*]+)?"


class SourceAddress(Struct, frozen=True):
    """A pattern is one too, with `*` in it."""

    kind: Literal["folder", "remote", "command", "unclear"]
    """An unclear URL could lead a server or Git somewhere else than it seems to."""
    path: str
    host: str | None = None

    def __str__(self) -> str:
        if self.kind == "command":
            return _COMMAND + self.path
        return f"{self.host}/{self.path}" if self.host else self.path


def of_folder(folder: str | Path) -> SourceAddress:
    return SourceAddress("folder", Path(os.path.realpath(folder)).as_posix())


def of_command(line: str) -> SourceAddress:
    return SourceAddress("command", line)


def of_url(url: str) -> SourceAddress:
    """Without its protocol, login, usual port, case, query and `.git`."""
    url = re.split(r"[?#]", url.strip().lower())[0]
    if not (found := re.fullmatch(_URL, url) or re.fullmatch(_SCP, url)):
        return SourceAddress("unclear", url)
    scheme = found.groupdict().get("scheme", "ssh")
    host = found["host"].removesuffix(f":{_USUAL_PORTS.get(scheme)}").removesuffix(".")
    parts = [part for part in unquote(found["path"]).lower().split("/") if part not in ("", ".")]
    path = "/".join(parts).removesuffix(".git").rstrip("/")
    # Git decodes an SSH URL before it looks for the host.
    is_plain_login = re.fullmatch(
        r"[^\\$]*" if scheme.startswith("http") else r"[\w.+-]*", found["login"] or ""
    )
    is_clear = is_plain_login and re.fullmatch(_HOST, host) and not re.search(r"\.\.|[\\%]|\$\{", path)
    return SourceAddress("remote", path, host) if is_clear else SourceAddress("unclear", f"{host}/{path}")


def parse_pattern(text: str, base: Path) -> SourceAddress:
    """`base` is the folder that a relative one starts from. Raises ValueError for a malformed one."""
    first, _, rest = text.partition("/")
    if text.startswith(_COMMAND):
        return of_command(text.removeprefix(_COMMAND).strip())
    if "#" in text or "?" in text:
        raise ValueError("a pattern has no #ref, and its only wildcard is *")
    if text.lower().startswith("file://"):
        return of_folder(unquote(re.sub(r"(?i)^file://[^/]*(/(?=\w:))?", "", text)))
    if first in (".", "..", "~") or os.path.isabs(text):
        return of_folder(base / os.path.expanduser(text))
    # One that does not say where fits folders and URLs alike.
    if first.startswith("*") and not re.search("[.:]", first):
        return SourceAddress("unclear", text.removesuffix(".git"))
    if re.fullmatch(r"[\w*-]+", first) and rest and first != "localhost":
        text = f"https://github.com/{text}"
    elif re.fullmatch(_HOST, first.lower()) and ("." in first or rest):
        text = f"https://{text}"
    if (pattern := of_url(text)).kind != "remote":
        raise ValueError("write HOST/PATH, OWNER/REPO, a URL, or a folder that starts with /, ~/ or ./")
    return pattern


def matches(pattern: SourceAddress, address: SourceAddress) -> bool:
    """A pattern covers what lies below it too. No `*` in a host reaches into the path."""
    if pattern.kind == "unclear":
        is_everything = not pattern.path.strip("*")
        text = pattern.path.lower() if address.kind == "remote" else pattern.path
        return is_everything or (address.kind in ("folder", "remote") and fits(text, str(address)))
    if pattern.kind != address.kind or not fits(pattern.host or "", address.host or ""):
        return False
    if pattern.kind == "command":
        return fits(pattern.path, address.path)
    below = f"{pattern.path.rstrip('/')}/*" if pattern.path else "*"
    return fits(pattern.path, address.path) or fits(below, address.path)


def fits(pattern: str, text: str) -> bool:
    from fnmatch import fnmatchcase

    return fnmatchcase(text, re.sub(r"[\[?]", r"[\g<0>]", pattern))
