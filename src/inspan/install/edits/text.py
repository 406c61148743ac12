"""What the formats have in common."""

from inspan.errors import InspanError


def line_end(text: str) -> str:
    """The line end that new lines should have: that of the first line."""
    return "\r\n" if text[: text.find("\n") + 1].endswith("\r\n") else "\n"


def unreadable(path: str, line: int, cause: str) -> InspanError:
    return InspanError(
        f"cannot read {path}, line {line}: {cause}", hint="mend that line and run the command again"
    )
