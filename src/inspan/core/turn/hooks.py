"""How plugins and the host take part in a turn."""

import inspect
from collections.abc import Sequence
from typing import Any, Protocol

from msgspec import Struct

from inspan.core.conversation.messages import AssistantMessage, ToolCall, ToolResult, UserMessage
from inspan.core.conversation.records import Event
from inspan.core.graph.plugin import joined
from inspan.core.model import ModelRequest
from inspan.core.turn.running import Turn


@joined
class Instructions(Struct, frozen=True):
    """Offered as `list[Instructions]`, and added to the system prompt in the plugins' order.

    Attributes:
        text: What the model reads.
        tool: The tool that they are about. A turn without it, such as a limited subagent's, is spared them.
    """

    text: str
    tool: str | None = None


class Allow(Struct, frozen=True):
    """Waives a tool's own `needs_approval`. Another hook's `Ask` or `Deny` still stands."""


class Ask(Struct, frozen=True):
    """Leaves the call to the `Approver`, which is shown the `reason`. Without one the call is denied."""

    reason: str = ""


class Deny(Struct, frozen=True):
    """The call does not run, and the model reads the reason. From `review_reply`, the reply is withheld."""

    reason: str = ""


Verdict = Allow | Ask | Deny


class Pause(Struct, frozen=True):
    """Leaves a call to whoever resumes the turn: its approval from an `Approver`, its result from a tool."""


class Approve(Struct, frozen=True):
    """An answer for `Agent.resume`: run the call, with these `arguments` in place of the model's."""

    arguments: dict[str, Any]


class Approver(Protocol):
    """The host's way to ask a person. A turn asks one question at a time.

    Only `True` approves. `Deny("why")` gives the model a reason, and `Pause()` leaves the answer for later.
    """

    async def __call__(self, call: ToolCall, reason: str, /) -> bool | Deny | Pause: ...


@joined
class Hooks:
    """Offered as `list[Hooks]`. Override what you need. An exception, but in `on_event`, fails the turn."""

    insistent = False
    """Whether `on_stop` is heeded every time, up to the turn's limits."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, method in vars(cls).items():
            if name[0] == "_" or not inspect.isfunction(method):
                continue
            if name not in vars(Hooks):
                _refuse_misspelling(cls, name)
                continue
            is_async = any(map(inspect.iscoroutinefunction, (method, inspect.unwrap(method))))
            if is_async == (name == "on_event"):
                raise TypeError(f"{cls.__name__}.{name} must be `{'def' if is_async else 'async def'}`")

    async def on_prompt(self, message: UserMessage, turn: Turn) -> UserMessage | None:
        """Another prompt to store and send."""
        return None

    async def rewrite_request(self, request: ModelRequest, turn: Turn) -> ModelRequest | None:
        """Another request for this one model call. Nothing of it is stored."""
        return None

    async def review_reply(self, message: AssistantMessage, turn: Turn) -> Deny | None:
        """`Deny` keeps the reply out of the session, and ends the turn. Deltas wait for this verdict."""
        return None

    async def rewrite_call(self, call: ToolCall, turn: Turn) -> dict[str, Any] | None:
        """Other arguments for the call. Every rewrite comes before any review."""
        return None

    async def review_call(self, call: ToolCall, turn: Turn) -> Verdict | None:
        """A verdict on the call as it would run; None is no objection."""
        return None

    async def after_call(self, call: ToolCall, result: ToolResult, turn: Turn) -> ToolResult | None:
        """Another result to store and send, for a call that ran."""
        return None

    async def on_stop(self, turn: Turn) -> str | None:
        """A reason to keep going. Asked at every stop, and heeded once a turn unless `insistent`."""
        return None

    def on_event(self, event: Event, turn: Turn) -> None:
        """Sees every event. It must not block."""


def _refuse_misspelling(cls: type[Hooks], name: str) -> None:
    """A guard under a wrong name would never run."""
    from difflib import get_close_matches

    unused = [hook for hook, method in vars(Hooks).items() if getattr(cls, hook) is method]
    if close := get_close_matches(name, unused, n=1, cutoff=0.9):
        raise TypeError(f"{cls.__name__}.{name} is no hook: did you mean {close[0]}?")


def hooks_of(turn: Turn) -> Sequence[Hooks]:
    return turn.setup.hooks
