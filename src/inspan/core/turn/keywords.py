"""The keywords that a turn takes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from inspan.core.conversation.messages import Media, Message
from inspan.core.graph.plugin import Use
from inspan.core.request_options import RequestOptions
from inspan.core.tools.tool import ToolLike
from inspan.core.turn.running import Listener, check_listener
from inspan.errors import nearest


class ResumeOptions(TypedDict, total=False):
    """The keywords that `Agent.resume` and `Agent.turn` both take, beside `output`.

    Attributes:
        model: A `provider:id` in place of the agent's model.
        options: Settings for the model calls, which win over those of `Models`.
        validate: Gets the answer, and returns it or a better one. The model must correct a `ToolError`.
        output_mode: "native" asks for the provider's own JSON-schema mode. The default is "tool".
        services: Services that win over the agent's, for this turn's own code.
        tools: Tools beside the agent's.
        on_event: A plain function that gets each event.
        subagent_events: Whether `on_event`, or the stream, also gets subagents' events.
        key: A session runs one turn for a key. The same key again continues it, or returns its result.
        resumable: With a key, a cancel or an error leaves the turn open for that key to continue.
        capture_trace_content: In place of the agent's.
    """

    model: str | None
    options: RequestOptions | None
    validate: Callable[[Any], Any] | None
    output_mode: Literal["tool", "native"]
    services: Iterable[Use[Any]]
    tools: Iterable[ToolLike]
    on_event: Listener
    subagent_events: bool
    key: str
    resumable: bool
    capture_trace_content: bool


class TurnOptions(ResumeOptions, total=False):
    """The keywords of a turn, beside `session` and `output`: those of `ResumeOptions`, and these.

    Attributes:
        attachments: Images and documents that go with the prompt.
        history: For a turn with no session, the conversation so far, as inspan's messages or
            chat-completions ones.
    """

    attachments: Sequence[Media]
    history: Iterable[Message | Mapping[str, Any]] | None


def check_keywords(given: Mapping[str, Any], known: type, what: str) -> None:
    if not given:
        return
    if unknown := given.keys() - known.__annotations__.keys():
        name = min(unknown)
        if name in RequestOptions.__struct_fields__:
            raise TypeError(f"{what} has no option {name!r}: give options=RequestOptions({name}=...)")
        raise TypeError(f"{what} has no option {name!r}: {nearest(name, [*known.__annotations__, 'output'])}")
    if (model := given.get("model")) is not None and not (isinstance(model, str) and model):
        raise TypeError('`model` must be a name such as "openai:gpt-5.5"')
    if not isinstance(given.get("options"), RequestOptions | None):
        raise TypeError("`options` must be a RequestOptions, such as RequestOptions(temperature=0)")
    if given.get("validate") is not None and not callable(given["validate"]):
        raise TypeError("`validate` must be a function of the answer")
    if given.get("output_mode", "tool") not in ("tool", "native"):
        raise TypeError('`output_mode` must be "tool" or "native"')
    if listener := given.get("on_event"):
        check_listener(listener)
