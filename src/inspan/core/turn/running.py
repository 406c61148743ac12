"""A running turn, as the loop, a memory, a hook and a tool see it; and what it leaves when it ends."""

import inspect
import logging
from collections import ChainMap
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypedDict, TypeVar, Unpack, get_args

from msgspec import Struct
from msgspec.structs import replace

from inspan.core.conversation.history import History
from inspan.core.conversation.log import Journal
from inspan.core.conversation.messages import Citation, Message
from inspan.core.conversation.pending import KeptSettings, PendingCall
from inspan.core.conversation.records import Event, Outcome, Record
from inspan.core.conversation.state import Step, TurnState
from inspan.core.conversation.usage import TokenUsage
from inspan.core.errors import OutputError
from inspan.core.graph.plugin import Use
from inspan.core.graph.services import Services
from inspan.core.model import Delta
from inspan.core.request_options import NO_OPTIONS, RequestOptions
from inspan.core.tools.output import Output
from inspan.core.tools.signature import Ambient
from inspan.core.tools.tool import ChangingTools, Tool, ToolLike

S = TypeVar("S")
if TYPE_CHECKING:
    import typing_extensions
    from typing_extensions import TypeForm

    T = typing_extensions.TypeVar("T", default=None)
else:
    T = TypeVar("T")

NO_OUTPUT: Any = None  # mypy takes `A | B` for a type only where the parameter is a bare `TypeForm`.

SystemPrompt = str | Callable[["Turn"], str | Awaitable[str]]
Listener = Callable[[Event], object]

_DELTAS = frozenset(get_args(Delta))

logger = logging.getLogger("inspan")
current_turn: ContextVar["Turn | None"] = ContextVar("current_turn", default=None)


class TurnLoop(Protocol):
    """The service that takes a started turn to its end. `Loop` is the default."""

    async def run(self, turn: "Turn") -> str | None:
        """None when the turn is complete; else the reason why it is partial."""
        ...


class Memory(Protocol):
    """The service that decides what a request holds of the history. `BudgetMemory` is the default.

    One that needs nothing from before the latest summary sets `reads_only_window = True`. A turn then reads
    only the end of a long session.
    """

    async def recall(self, turn: "Turn") -> Sequence[Message]:
        """The messages for the next request. Keep each call with its result."""
        ...

    async def compact(self, turn: "Turn") -> bool:
        """The provider found the request too long. Whether the next `recall` will be shorter."""
        ...


class TurnSetup(Struct, frozen=True, kw_only=True):
    """What a turn runs with. It is checked before the turn's session is held."""

    services: Services
    system: SystemPrompt
    instructions: Sequence[str]
    tools: Mapping[str, Tool]
    output: Output | None
    validate: Callable[[Any], Any] | None
    model: str | None
    options: RequestOptions
    unstored: tuple[str, ...]  # What a resume must be given again.
    subagent_listener: Listener | None
    listeners: Sequence[Listener]
    hooks: Sequence[Any]  # `hooks_of` gives them with their type.
    delegate: Callable[..., Awaitable["TurnResult[Any]"]]
    parent: "Turn | None"


class DelegateOptions(TypedDict, total=False):
    """The keywords of `Turn.delegate`, beside `system` and `output`.

    Attributes:
        tools: The subagent's tools. By default the delegating turn's.
        history: The conversation before its prompt, such as `turn.history.window()`. By default none.
        services: Services that win over the delegating turn's.
        model: A `provider:id`. By default the delegating turn's model, with its options.
        options: Settings for the subagent's model calls.
        validate: Checks the subagent's answer, as for a turn.
        on_event: A plain function that gets each of the subagent's events.
        max_depth: How deep subagents may nest, by default 3. Deeper is a `ToolError`.
    """

    tools: Iterable[ToolLike] | None
    history: Iterable[Message | Mapping[str, Any]] | None
    services: Iterable[Use[Any]]
    model: str | None
    options: RequestOptions | None
    validate: Callable[[Any], Any] | None
    on_event: Listener
    max_depth: int


class Turn(Ambient):
    """A running turn. A tool gets it through a parameter of this type, and any other code from `current`.

    Attributes:
        session: The session's id. A turn that keeps nothing has a random one, and no `log`.
        history: The session's conversation. What a summary replaced may be missing: see `all_messages`.
        system: The system prompt, with the plugins' instructions.
        tools: The tools by name.
        parent: The turn that delegated this one, if any. `depth` counts such turns.
    """

    def __init__(self, setup: TurnSetup, journal: Journal) -> None:
        self.setup = setup
        self.journal = journal
        self.history = journal.history
        self.session = journal.session
        self.log = journal.log
        self.services = setup.services
        self.system = self._with_instructions(setup.system if isinstance(setup.system, str) else None)
        self.tools = setup.tools
        if setup.parent is None and (changing := setup.services.get(list[ChangingTools])):
            self.tools = ChainMap(*changing, dict(setup.tools))
        self.output = setup.output
        self.parent = setup.parent
        self.depth: int = setup.parent.depth + 1 if setup.parent else 0
        self.last_delta: Event | None = None
        self.validated: dict[tuple[int, str | None], Any] = {}  # Answers, by their step and call.

    @staticmethod
    def current() -> "Turn":
        """The turn that the calling tool, hook or listener runs in."""
        if (turn := current_turn.get()) is None:
            raise RuntimeError("no turn is running here")
        return turn

    @contextmanager
    def as_current(self) -> Iterator[None]:
        """Make this the turn that `current` gives."""
        entered = current_turn.set(self)
        try:
            yield
        finally:
            current_turn.reset(entered)

    @property
    def state(self) -> TurnState:
        """What has happened in this turn so far. There is none yet in `on_prompt`."""
        assert self.history.turn is not None
        return self.history.turn

    @property
    def number(self) -> int:
        """The turn's number in its session, from 1."""
        return self.state.started.turn

    @property
    def root(self) -> "Turn":
        """The person's turn: this one, or the one that its subagents descend from."""
        return self.parent.root if self.parent else self

    @property
    def model(self) -> str | None:
        """The `provider:id` that this turn was given, if any."""
        state = self.history.open_turn
        return self.setup.model or (state.settings.model if state else None)

    @property
    def options(self) -> RequestOptions:
        """The settings that this turn was given for its model calls."""
        state = self.history.open_turn
        return self.setup.options.over(state.settings.options if state else NO_OPTIONS)

    def kept_settings(self) -> KeptSettings:
        """What to store so that another process can go on with this turn."""
        options = self.setup.options.over(self.state.settings.options)
        return KeptSettings(
            self.setup.model or self.state.settings.model,
            replace(options, headers=None) if options.headers else options,
            self.setup.unstored,
        )

    async def write_system(self) -> None:
        """Ask a `system` that is a function for its text. Only once, so that the prompt stays cached."""
        if callable(self.setup.system):
            text = self.setup.system(self)
            text = await text if inspect.isawaitable(text) else text
            if not isinstance(text, str):
                raise TypeError(f"the `system` function must return text, not {type(text).__name__}")
            self.system = self._with_instructions(text)

    def _with_instructions(self, system: str | None) -> str:
        return "\n\n".join(filter(None, [system, *self.setup.instructions]))

    async def all_messages(self) -> Sequence[Message]:
        """The session's whole conversation, including what summaries stand for."""
        if self.log is None or not self.history.start.records:
            return self.history.messages
        return History(await self.log.read(self.session)).messages

    def is_answer(self, tool: Tool) -> bool:
        """Whether this is a tool through which the model gives the typed answer."""
        return self.output is not None and tool is self.output.tools.get(tool.name)

    def get(self, service: Callable[..., S]) -> S:
        """The turn's own service of this type, else the session's or the agent's."""
        return self.services.get(service)

    async def record(self, *records: Record) -> None:
        """Store records, all or none, and then publish them."""
        await self.journal.write(records, self.publish)

    def publish(self, event: Event) -> None:
        """Tell the turn's listeners, and store nothing."""
        if type(event) in _DELTAS:
            self.last_delta = event
        for listener in self.setup.listeners:
            try:
                listener(event)
            except Exception:
                logger.exception("a listener failed on %s", event.type)
        for hooks in self.setup.hooks:
            try:
                hooks.on_event(event, self)
            except Exception:
                logger.exception("a listener failed on %s", event.type)

    async def delegate(
        self,
        prompt: str,
        *,
        system: SystemPrompt,
        output: "TypeForm[T]" = NO_OUTPUT,
        **options: Unpack[DelegateOptions],
    ) -> "TurnResult[T]":
        """Run a subagent in a session of its own, with this turn's services and hooks.

        Its usage joins this turn's however it ends. If it pauses, this turn pauses too, and on `resume` the
        tool that delegated runs again from its start. `DelegateOptions` describes the other keywords:
        `tools`, `history`, `services`, `model`, `options`, `validate`, `on_event` and `max_depth`.
        """
        return await self.setup.delegate(self, prompt, system, output, options)


def check_listener(listener: Listener) -> None:
    if inspect.iscoroutinefunction(listener):
        raise TypeError("a listener cannot be async: to await between events, iterate over `agent.stream`")


class TurnResult(Generic[T]):
    """What a turn came to.

    Attributes:
        text: The model's last words, and `citations` their sources; or the result that ended the turn.
        outcome: "completed", "partial" or "paused"; for a stored turn also "failed", "cancelled" or
            "interrupted".
        reason: Why it stopped early.
        pending: The calls that a paused turn waits for.
        steps: Each reply, with the results of its calls.
        messages: What the turn added to the conversation, from its prompt on.
        usage: Its tokens, with its subagents' and those before any pause.
        session: The session's id, and `turn` its number there.
        output: The `answer` of a turn that was `typed`, by an `output` or a `validate`.
    """

    def __init__(
        self, session: str | None, state: TurnState, answer: Any = None, *, typed: bool = False
    ) -> None:
        assert state.ended is not None
        self.session = session
        self.turn: int = state.ended.turn
        self.outcome: Outcome = state.ended.outcome
        self.reason: str | None = state.ended.reason
        self.usage: TokenUsage = state.ended.usage
        self.steps: tuple[Step, ...] = tuple(state.steps)
        spoken = [step for step in self.steps if step.text or self.outcome == "completed"]
        self.text: str = spoken[-1].text if spoken else ""
        if self.outcome == "completed" and spoken and spoken[-1].final_text is not None:
            self.text = spoken[-1].final_text
        self.citations: tuple[Citation, ...] = spoken[-1].citations if spoken else ()
        self.pending: tuple[PendingCall, ...] = state.ended.pending
        self.messages: tuple[Message, ...] = tuple(state.messages)
        self._typed = typed
        self._output = answer

    @property
    def output(self) -> T:
        """The answer, of the type given as `output=`. A turn that did not complete has none."""
        if self._typed and self.outcome != "completed":
            why = "answer its `pending` calls with `resume`" if self.pending else self.reason
            raise OutputError(f"the turn has no output: it is {self.outcome} ({why})")
        value: T = self._output
        return value

    def __repr__(self) -> str:
        return f"TurnResult(outcome={self.outcome!r}, text={self.text!r}, steps={len(self.steps)})"
