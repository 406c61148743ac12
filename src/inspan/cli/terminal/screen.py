"""A turn on a terminal: Markdown as it streams, and a command's output while it runs."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.live import Live
from rich.markdown import Heading, Markdown
from rich.padding import Padding
from rich.segment import Segment
from rich.spinner import Spinner
from rich.text import Text

from inspan.cli.output import one_line, safe
from inspan.cli.terminal.changes import details
from inspan.cli.terminal.view import View, printed_lines
from inspan.core import Event, ToolCall, Turn
from inspan.core.conversation.state import INTERRUPTED
from inspan.host.previews import file_change

# As HTML, `List<String>` would vanish from a sentence.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_LIVE_LINES = 10
_UNASKED_LINES = 30


class _Heading(Heading):
    LEVEL_ALIGN: ClassVar = {**Heading.LEVEL_ALIGN, "h1": "left"}


class _ReplyMarkdown(Markdown):
    elements: ClassVar = {**Markdown.elements, "heading_open": _Heading}


class _Prose:
    """Markdown, escaped after it is rendered, since an entity can spell a control code."""

    def __init__(self, text: str, height: int | None = None) -> None:
        self._text, self._height = text, height

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        markdown = _ReplyMarkdown("", hyperlinks=False, code_theme="ansi_dark")
        markdown.parsed = _PARSER.parse(self._text)
        lines = console.render_lines(markdown, options.update(height=None), pad=False)
        while lines and not any(segment.text.strip() for segment in lines[0]):
            del lines[0]
        while lines and not any(segment.text.strip() for segment in lines[-1]):
            del lines[-1]
        for line in lines[-self._height :] if self._height else lines:
            yield from (Segment(safe(segment.text), segment.style) for segment in line)
            yield Segment.line()


class Screen(View):
    def __init__(self, stop_key: str = "Ctrl-C") -> None:
        super().__init__()
        self.console = Console(highlight=False, markup=False, emoji=False, stderr=not sys.stdout.isatty())
        self._live: Live | None = None
        self._spinner = Spinner("dots")
        self._stop_key = stop_key
        self._text = ""
        """What has streamed and can still change its look. Finished blocks are in the scrollback."""
        self._spaced = True
        self._held: list[tuple[str, str | None]] | None = None
        """The notes that wait while a question is open."""
        self._printed: list[str] = []
        """The last lines of the command that is running."""
        self._working, self._since = False, 0.0
        self._typed = ""

    def __call__(self, event: Event) -> None:
        if event.type == "tool.started":
            self._show_change(Turn.current(), event.call)
        elif event.type == "tool.ended" and event.result.name == "shell":
            printed, self._printed = self._printed, []
            if event.result.text == INTERRUPTED:  # No result holds what it printed.
                for line in printed:
                    self.note(f"  {line[:200]}")
        super().__call__(event)

    def write(self, text: str) -> None:
        self._text += safe(text.replace("\r", ""))
        # A block is final once another has begun. The last whole line tells, as the next may yet join it.
        if "\n" in text:
            lines = self._text.split("\n")
            blocks = _PARSER.parse("\n".join(lines[:-1]))
            starts = [token.map[0] for token in blocks if token.map and not token.level]
            if len(starts) > 1:
                self._text = "\n".join(lines[starts[-1] :])
                self._print_prose("\n".join(lines[: starts[-1]]))

    def end_text(self) -> None:
        text, self._text = self._text, ""
        if text.strip():
            self._print_prose(text)

    def note(self, text: str, color: str | None = None) -> None:
        if self._held is not None:
            self._held.append((text, color))
            return
        words = text.lstrip(" ")
        self.console.print(Padding.indent(Text(safe(words), color or "dim"), len(text) - len(words)))
        self._spaced = False

    def print(self, text: str, style: str) -> None:
        """At once, and as it is: the terminal wraps it, so that a copy is whole."""
        self.console.print(Text(safe(text), style), soft_wrap=True)
        self._spaced = False

    def show_in_full(self, turn: Turn, call: ToolCall, lines: Iterable[tuple[str, str]]) -> None:
        whole = Text("\n").join(Text(safe(line), style) for line, style in lines)
        self.console.print(whole, soft_wrap=True)
        self._shown, self._spaced = (turn.session, call.id), False

    def watch(self, call_id: str, output: str) -> None:
        """The `CommandWatcher`."""
        self._printed = printed_lines(output[-4000:])[-_LIVE_LINES:]

    def show_typed(self, text: str) -> None:
        """What the person is typing ahead."""
        self._typed = text

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the terminal to a question. Notes wait until it is answered."""
        was_live = self._live is not None
        self._stop()
        self._held = []
        try:
            yield
        finally:
            held, self._held = self._held, None
            for note in held:
                self.note(*note)
            if was_live and self._working:
                self._start()

    @contextmanager
    def working(self) -> Iterator[None]:
        """Show a spinner, and above it what is still arriving."""
        self._working, self._spaced, self._since = True, True, time.monotonic()
        self._start()
        try:
            yield
        finally:
            self.end_text()
            self._working, self._printed = False, []
            self._stop()

    def _show_change(self, turn: Turn, call: ToolCall) -> None:
        """A change that nobody was asked about is shown too, but only its start."""
        if self._held is None and self._shown != (turn.session, call.id) and file_change(call, turn):
            lines = list(details(call, turn, self.console.width))
            if len(lines) > _UNASKED_LINES + 1:
                lines[_UNASKED_LINES:] = [(f"  … {len(lines) - _UNASKED_LINES:,} more lines", "dim")]
            self.show_in_full(turn, call, lines)

    def _print_prose(self, text: str) -> None:
        if self._live:  # Or it would draw the same text again below.
            self._live.refresh()
        if not self._spaced:
            self.console.print()
        self.console.print(_Prose(text))
        self.console.print()
        self._spaced = True

    def _frame(self) -> RenderableType:
        room = max(self.console.height - 2, 1)
        line = one_line(safe(self._typed))[2 - self.console.width :]
        typed = [Text(f"> {line}", no_wrap=True)] if line else []
        if (text := self._text).strip():
            return Group(_Prose(text, room), *typed)
        self._spinner.text = Text(f"{time.monotonic() - self._since:.0f} s · {self._stop_key} stops", "dim")
        lines = [Text(f"  {safe(line)}", "dim", no_wrap=True, overflow="ellipsis") for line in self._printed]
        return Group(*lines[-room:], self._spinner, *typed)

    def _start(self) -> None:
        self._live = Live(
            console=self.console, get_renderable=self._frame, transient=True, refresh_per_second=12
        )
        self._live.start()

    def _stop(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None
