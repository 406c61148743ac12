"""The tools that read and change files, confined to one folder."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import IO

from inspan.atomic import replace_file
from inspan.core import Media, ToolError
from inspan.core.conversation.image_headers import PDF, image_type, sniffed_type
from inspan.sandbox import Survey

_MAX_BYTES = 32 * 1024 * 1024
_CHUNK = 1 << 16
_OURS = r"/\.inspan/(runtime/|auth\.json/|$)"  # Of any project in the workspace.


def _media_type(data: bytes) -> str | None:
    return PDF if sniffed_type(data) == PDF else image_type(data)


def content_of(name: str, data: bytes) -> str | Media:
    """A file as a model can take it."""
    if kind := _media_type(data):
        return Media(data, kind, name)
    _refuse_binary(name, data)
    return data.decode("utf-8-sig", errors="replace")


def _refuse_binary(name: str, data: bytes) -> None:
    if b"\0" in data:
        raise ToolError(f"{name} is not UTF-8 text, an image or a PDF.")


class Files:
    def __init__(self, survey: Survey, limit: int) -> None:
        self.root, self._survey, self._limit = survey.root, survey, limit

    def resolve(self, path: str) -> Path:
        """The real place, which links cannot lead out of the workspace."""
        if "\0" in path:
            raise ToolError("A path cannot hold a NUL character.")
        place = Path(os.path.realpath(self.root / path))
        if not place.is_relative_to(self.root):
            raise ToolError(f"{path} is outside the workspace, {self.root}.")
        inside = f"/{place.relative_to(self.root).as_posix().lower()}/"
        if self._survey.reading().access(place) == "none" or re.search(_OURS, inside):
            raise ToolError(f"{path} is hidden, as a place that holds credentials.")
        return place

    def read(self, path: str, offset: int = 1, limit: int = 2000) -> str | Media:
        """Read a text file, an image or a PDF in the workspace.

        Args:
            offset: The line to start at.
            limit: The most lines to read.
        """
        with _explained(path), self._file(path).open("rb") as file:
            if _media_type(file.read(_CHUNK)):
                file.seek(0)
                return content_of(path, file.read())
            file.seek(0)
            total = _count_lines(path, file)
            file.seek(0)
            first, room = min(max(offset, 1) - 1, total), self._limit
            shown: list[str] = []
            with TextIOWrapper(file, "utf-8-sig", "replace", newline="\n") as text:
                for line in islice(_lines(text, room + 1), first, first + min(max(limit, 1), total)):
                    if shown and len(line) > room:
                        break
                    shown.append(line if len(line) <= room else f"{line[:room]}[this line is cut]\n")
                    room -= len(line)
        if (end := first + len(shown)) < total:
            shown.append(f"[lines {first + 1}-{end} of {total}; go on with offset={end + 1}]")
        return "".join(shown) or f"[the file has {total} lines]"

    def write(self, path: str, content: str) -> str:
        """Create a file in the workspace, or replace all of one."""
        self._replace(path, content.encode())
        return f"Wrote {path}."

    def edit(self, path: str, old: str, new: str, replace_all: bool = False) -> str:
        """Replace exact text in a file of the workspace.

        Args:
            old: The text to replace. It must occur once, unless replace_all is set.
        """
        self._replace(path, self.edited(path, old, new, replace_all))
        return f"Edited {path}."

    def edited(self, path: str, old: str, new: str, replace_all: bool = False) -> bytes:
        """The file as `edit` would leave it."""
        data, before, after = self.bytes_of(path), old.encode(), new.encode()
        if data.count(b"\n") == data.count(b"\r\n") > 0:  # The file keeps its own line ends.
            before, after = (re.sub(rb"\r?\n", b"\r\n", text) for text in (before, after))
        times = data.count(before) if before else 0
        if not times:
            raise ToolError(f"That text is not in {path}. Read the file, and copy the text exactly.")
        if times > 1 and not replace_all:
            raise ToolError(f"That text occurs {times} times in {path}. Give more of it, or set replace_all.")
        if len(data) + times * (len(after) - len(before)) > _MAX_BYTES:
            raise ToolError(f"That would make {path} larger than {_MAX_BYTES >> 20} MB.")
        return data.replace(before, after)

    def bytes_of(self, path: str) -> bytes:
        with _explained(path):
            return self._file(path).read_bytes()

    def _file(self, path: str) -> Path:
        place = self.resolve(path)
        if place.is_dir():
            raise ToolError(f"{path} is a folder: list it with `search`.")
        if not place.is_file():
            raise ToolError(f"There is no file {path}.")
        if place.stat().st_size > _MAX_BYTES:
            raise ToolError(f"{path} is larger than {_MAX_BYTES >> 20} MB.")
        return place

    def _is_protected(self, place: Path) -> bool:
        if self._survey.protects_name(place):
            return True
        policy = self._survey.writing(self._survey.named_paths(dependencies=False))
        return policy.access(place) != "write"

    def _replace(self, path: str, data: bytes) -> None:
        with _explained(path):
            place = self.resolve(path)
            if self._is_protected(place):
                raise ToolError(
                    f"{path} is protected: Git, a harness or inspan would act on it later, outside the "
                    "sandbox. Ask the user to change it, or to name it in the workspace's `writable`."
                )
            if place.exists() and not (place.is_file() and os.access(place, os.W_OK)):
                raise ToolError(f"{path} is not a file that can be written.")
            place.parent.mkdir(parents=True, exist_ok=True)
            replace_file(place, data)


def _count_lines(name: str, file: IO[bytes]) -> int:
    total, last = 0, b"\n"
    while chunk := file.read(_CHUNK):
        _refuse_binary(name, chunk)
        total += chunk.count(b"\n")
        last = chunk[-1:]
    return total if last == b"\n" else total + 1


def _lines(text: TextIOWrapper, width: int) -> Iterator[str]:
    """The first `width` characters of each line, without ever holding more of one."""
    while line := text.readline(width):
        yield line
        while line and not line.endswith("\n"):
            line = text.readline(_CHUNK)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"{path}: {error.strerror}.") from None
