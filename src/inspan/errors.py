"""The root of the exception family that both halves raise."""

from collections.abc import Iterable


class InspanError(Exception):
    """A failure that names its cause and, in `hint`, the next step."""

    def __init__(self, message: str, *, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n  hint: {self.hint}" if self.hint else self.message


def nearest(name: str, known: Iterable[str]) -> str | None:
    """A hint that lists the known names closest to a mistyped one; None when none are known."""
    from difflib import get_close_matches

    names = sorted(known)
    if close := get_close_matches(name, names, cutoff=0.6):
        return f"did you mean {', '.join(close)}?"
    closest = get_close_matches(name, names, n=8, cutoff=0)
    if len(closest) < len(names):
        return f"the nearest names are {', '.join(closest)}"
    return f"choose from {', '.join(names)}" if names else None
