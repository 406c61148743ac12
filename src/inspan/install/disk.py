"""Small file operations that the rest of `install` shares."""

import os
import stat
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from inspan.dispatcher.git_root import is_placeholder
from inspan.errors import InspanError
from inspan.packages.tree import CHUNK, checksum

T = TypeVar("T")
_READ = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def read_if_present(path: str | Path) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            # A project may hold a link to a device, which has no end.
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise _not_plain(path)
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except IsADirectoryError:
        if is_placeholder(path):
            return None
        raise


def checksum_if_present(path: str | Path) -> str | None:
    """Of a plain file, which is never in memory whole."""
    try:
        descriptor = os.open(path, _READ)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise _not_plain(path)
        return checksum(iter(partial(os.read, descriptor, CHUNK), b""))
    finally:
        os.close(descriptor)


def _not_plain(path: str | Path) -> InspanError:
    return InspanError(f"{path} is not a plain file", hint="move it away")


def check_version(name: str | Path, found: object, supported: int) -> None:
    if isinstance(found, int) and found > supported:
        raise InspanError(
            f"{name} has format version {found}, and this inspan reads version {supported}",
            hint="upgrade inspan",
        )


class _Versioned(msgspec.Struct):
    version: int = 1


def load_json(path: Path, kind: type[T], *, version: int, fix: str) -> T | None:
    """One of our versioned JSON files, or None when it is absent."""
    if (data := read_if_present(path)) is None:
        return None
    try:
        check_version(path, msgspec.json.decode(data, type=_Versioned).version, version)
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InspanError(f"{path} is damaged: {error}", hint=fix) from None


def load_toml(name: str, data: bytes, *, version: int, fix: str) -> dict[str, object]:
    import tomllib

    try:
        value = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InspanError(f"{name} is not UTF-8 text", hint="save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        if b"\n<<<<<<< " in b"\n" + data:
            raise InspanError(
                f"{name} has an unfinished merge in it",
                hint="keep one side of each conflict, or both where they are different plugins; "
                "then run `inspan install`",
            ) from None
        raise InspanError(f"{name} is not valid TOML: {error}", hint=fix) from None
    check_version(name, value.get("version"), version)
    return value
