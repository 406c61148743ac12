"""The services through which an agent reaches models."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from msgspec import Struct

from inspan.core.conversation.messages import AssistantMessage, Message
from inspan.core.conversation.usage import NO_USAGE, TokenUsage
from inspan.core.request_options import NO_OPTIONS, RequestOptions


class ToolSpec(Struct, frozen=True, dict=True):
    """A tool as a model sees it. Like a message, it keeps its identity and has a `__dict__` for caches."""

    name: str
    description: str
    parameters: dict[str, Any]  # A JSON schema of type object.


class ModelRequest(Struct, frozen=True, kw_only=True):
    """One call to a model.

    Options:
        system: The system prompt.
        tools: Those that the model may call.
        tool_choice: Whether it may, must or must not call one. `options.tool_choice` wins.
        session_id: Any text that is stable over a conversation, for cache keys.
        options: The turn's. They win over those of `Models`.
        model: A `provider:id` in place of the one that the settings select.
        output_schema: Asks for the provider's own JSON-schema mode, in which the reply's text is the JSON.
        tools_called: The turn has called a tool, so a forced `options.tool_choice` has been met.
    """

    messages: Sequence[Message]
    system: str = ""
    tools: Sequence[ToolSpec] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    session_id: str | None = None
    options: RequestOptions = NO_OPTIONS
    model: str | None = None
    output_schema: dict[str, Any] | None = None
    tools_called: bool = False


StopReason = Literal["stop", "tool_calls", "length", "refusal", "unfinished"]


class ModelReply(Struct, frozen=True):
    """What one call to a model gave.

    Options:
        usage: Its tokens.
        stop: Why it ended.
        model: The `provider:id` of the model that answered.
        refusal: The provider's words, where it gives a refusal apart from the text.
    """

    message: AssistantMessage
    usage: TokenUsage = NO_USAGE
    stop: StopReason = "stop"
    model: str = ""
    refusal: str = ""


class BaseEvent(Struct, frozen=True, tag_field="type"):
    """An event's `type` is its tag in JSON. Each subclass declares it as a literal, for type checkers.

    The deltas also give its value, which a caller reads for each of them and is quicker than the property.
    """

    if not TYPE_CHECKING:

        @property
        def type(self):
            return self.__struct_config__.tag


class TextDelta(BaseEvent, frozen=True, gc=False, tag="text.delta"):
    """A piece of the reply's `text`."""

    type: ClassVar[Literal["text.delta"]] = "text.delta"
    text: str


class ReasoningDelta(BaseEvent, frozen=True, gc=False, tag="reasoning.delta"):
    """A piece of the model's reasoning, as `text`."""

    type: ClassVar[Literal["reasoning.delta"]] = "reasoning.delta"
    text: str


class ArgumentsDelta(BaseEvent, frozen=True, gc=False, tag="arguments.delta"):
    """A piece of the JSON arguments of call number `index`, with its tool's `name` and `call_id`."""

    type: ClassVar[Literal["arguments.delta"]] = "arguments.delta"
    text: str
    index: int = 0
    name: str = ""
    call_id: str = ""  # As the provider gave it. The stored call has another if it is missing or repeats.


class Withdrawn(BaseEvent, frozen=True, tag="text.withdrawn"):
    """The text, reasoning and arguments streamed so far in this step are void, for this `reason`."""

    type: ClassVar[Literal["text.withdrawn"]]
    reason: str = ""


Delta = TextDelta | ReasoningDelta | ArgumentsDelta | Withdrawn
Emit = Callable[[Delta], None]


def discard(delta: Delta) -> None:
    """The `Emit` of a caller that wants only the reply."""


class LanguageModel(Protocol):
    """The model that the loop calls."""

    async def generate(self, request: ModelRequest, emit: Emit = discard) -> ModelReply:
        """Stream deltas to `emit` and return the whole reply, or raise a `ModelError`.

        An implementation that tries again after emitting deltas emits `Withdrawn` first. When it raises,
        the loop does that.
        """
        ...


class UtilityLlm(Protocol):
    """The cheaper model for side work such as summaries. Its usage is not a turn's."""

    async def generate(self, request: ModelRequest, emit: Emit = discard) -> ModelReply:
        """As `LanguageModel.generate`."""
        ...


class ModelInfo(Struct, frozen=True, kw_only=True):
    """A model that can be selected. `input` is what its route reads."""

    provider: str
    id: str
    input: tuple[Literal["text", "image"], ...] = ("text",)

    @property
    def selection(self) -> str:
        """What to pass as `model`."""
        return f"{self.provider}:{self.id}"


class ModelCatalog(Protocol):
    """The models that the agent can select."""

    async def models(self) -> Sequence[ModelInfo]:
        """The selected models, then the known ones. No provider is asked."""
        ...


class ContextWindows(Protocol):
    """How many tokens a model's context holds. The memory's budget follows it."""

    async def of(self, model: str | None, tokens: int) -> int | None:
        """The window of a `provider:id`, or of the selected model. None if it is unknown.

        `tokens` is the size of the request at hand. A small one may get None without a look-up.
        """
        ...
