"""A turn as plain lines: the answer on stdout, and what the agent does on stderr."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from threading import Thread

import click

from inspan.cli.output import count, one_line, safe
from inspan.core import Event, TokenUsage, ToolCall, ToolResult, Turn
from inspan.host.previews import describe

_PRICED = {"anthropic", "openai", "google"}
_COLOR_CODES = re.compile(r"\x1b\[[0-9;]*[mK]")


def printed_lines(output: str) -> list[str]:
    """A program's output without its colours, and with only the last state of a progress bar."""
    lines = _COLOR_CODES.sub("", output).rstrip().split("\n")
    return [line.rstrip().rpartition("\r")[2].expandtabs() for line in lines] if output.strip() else []


class View:
    """Hears every turn of an agent, subagents' too."""

    def __init__(self) -> None:
        self._calls: dict[tuple[str, str], ToolCall] = {}
        """Those that have not ended."""
        self._shown: tuple[str, str] | None = None
        """The call that the last line is about."""
        self._used: list[tuple[str, TokenUsage]] = []
        self._open_line = False

    def __call__(self, event: Event) -> None:
        turn = Turn.current()
        indent = "  " * turn.depth
        if event.type == "text.delta" and not turn.depth:
            self.write(event.text)
        elif event.type == "text.withdrawn" and not turn.depth:
            self.end_text()
            if event.reason != "cancelled":
                self.note(f"(discard that reply: {one_line(event.reason, 200)})", "yellow")
        elif event.type == "step.replied":
            self._calls |= {(turn.session, call.id): call for call in event.message.tool_calls}
            if not turn.depth:
                if not event.message.text:
                    self.write(event.refusal)
                self.end_text()
        elif event.type == "step.usage" and not event.subagent:
            self._used.append((event.model, event.usage))
        elif event.type == "tool.started":
            self._calls[turn.session, event.call.id] = event.call
            self._show(turn, event.call)
        elif event.type == "tool.ended":
            self._end_call(turn, event.result)
        elif event.type == "turn.notice":
            self.note(f"{indent}• {one_line(event.message.text, 200)}", "yellow")
        elif event.type == "memory.compacted":
            self.note(f"{indent}• earlier messages were summarised")
        elif event.type == "images.omitted":
            self.note(f"{indent}• the model refused an image or a PDF, so it gets only their names", "yellow")

    @contextmanager
    def working(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.end_text()

    def write(self, text: str) -> None:
        if text := safe(text.replace("\r", "")):
            click.echo(text, nl=False)
            self._open_line = not text.endswith("\n")

    def end_text(self) -> None:
        if self._open_line:
            click.echo()
            self._open_line = False

    def note(self, text: str, color: str | None = None) -> None:
        click.secho(safe(text), fg=color, dim=color is None, err=True)

    def _show(self, turn: Turn, call: ToolCall) -> None:
        if self._shown != (turn.session, call.id):
            self.note(f"{'  ' * turn.depth}• {one_line(describe(call), 78 - 2 * turn.depth)}", "cyan")
            self._shown = turn.session, call.id

    def _end_call(self, turn: Turn, result: ToolResult) -> None:
        if not (call := self._calls.pop((turn.session, result.call_id), None)):
            return
        # Other calls may have started since, and then only a failure is worth naming this one again.
        if result.is_error:
            self._show(turn, call)
        if self._shown == (turn.session, call.id):
            self._show_result("  " * turn.depth, result)

    def _show_result(self, indent: str, result: ToolResult) -> None:
        self._shown = None
        lines = [*printed_lines(result.text), *(f"[{image.media_type}]" for image in result.media)]
        if result.is_error:
            self.note(f"{indent}  {one_line(result.text, 300)}", "red")
        elif result.name in ("read", "skill") and not result.media:
            self.note(f"{indent}  {count(len(lines), 'line')}")
        else:
            last = 8 if result.name == "shell" else 2  # A command's verdict is at its end.
            if len(lines) > last + 3:
                lines[2:-last] = [f"… {len(lines) - last - 2:,} more lines"]
            width = 78 - len(indent)
            for line in lines:
                self.note(f"{indent}  {line if len(line) <= width else line[: width - 1] + '…'}")

    def close_turn(self, *more: str) -> None:
        """The closing line: the tokens since the last one, and their cost where it is known."""
        self.end_text()
        used, self._used = self._used, []
        total = sum((usage for _, usage in used), TokenUsage())
        cached = f" ({total.cache_read_tokens:,} cached)" if total.cache_read_tokens else ""
        tokens = f"{total.input_tokens:,} tokens in{cached}, {total.output_tokens:,} out" if used else ""
        if line := " · ".join(filter(None, [tokens, shown_cost(used), *more])):
            self.note(line)


def load_prices_early(model: str) -> None:
    """They take 0.3 s to load, which is better spent while the person types or the model thinks."""
    if model.partition(":")[0] in _PRICED:
        Thread(target=import_module, args=["genai_prices.data"], daemon=True).start()


def shown_cost(used: list[tuple[str, TokenUsage]]) -> str:
    """Empty unless every call's price is known: a part of the cost would mislead."""
    providers = {model.partition(":")[0] for model, _ in used}
    if not (used and providers <= _PRICED):
        return ""
    from genai_prices import Usage, calc_price

    with suppress(LookupError):
        cost = 0.0
        for model, usage in used:
            provider, _, name = model.partition(":")
            kinds = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
            counts = Usage(**{kind: getattr(usage, kind) for kind in kinds})
            cost += float(calc_price(counts, name, provider_id=provider).total_price)
        return f"${cost:.4f}"
    return ""
