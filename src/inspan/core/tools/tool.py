"""Tools: made from typed functions, or from a ready JSON schema."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextvars import copy_context
from functools import cache, cached_property, partial
from typing import Any, TypedDict, Unpack, overload

import msgspec
from msgspec import Struct

from inspan.core.cancels import cancels, with_grace
from inspan.core.errors import ConfigError
from inspan.core.graph.options import listed
from inspan.core.graph.plugin import joined
from inspan.core.model import ToolSpec
from inspan.core.tools.approval import can_decide
from inspan.core.tools.docstrings import split_docstring
from inspan.core.tools.parsers import JsonSchema
from inspan.core.tools.signature import Signature

_LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # What every provider accepts.


@joined
class Tool(Struct, frozen=True, kw_only=True, dict=True):
    """Something that a model can call. `tool` makes one from a function.

    Attributes:
        name: What the model calls it.
        description: What the model reads about it.
        parameters: A JSON schema of type object.
        run: Gets what `parse` made of the arguments. Returns text, `Media`, or anything that JSON can hold;
            or `Pause()`, to leave the result to whoever resumes the turn.
        parse: Checks the arguments. The model is asked to correct a ValueError.
        sequential: It runs alone, after the step's earlier calls and before its later ones.
        repeatable: It may run again when a turn is continued while it was in flight.
        needs_approval: The `Approver` is asked first, unless a hook allows the call. A function decides for
            each call.
        ends_turn: Its result is the turn's answer, unless that is an error. The model is not asked again.
        when: A function of the `Turn`. The tool is offered only while it returns true.
        inherited: A subagent has it, whatever tools it is given.
        function: What `tool` made it from. Calling the tool calls that, as a unit test would.
    """

    name: str
    description: str = ""
    parameters: JsonSchema = msgspec.field(default_factory=lambda: {"type": "object", "properties": {}})
    run: Callable[[Any], Awaitable[object]]
    parse: Callable[[dict[str, Any]], Any] = dict
    sequential: bool = False
    repeatable: bool = False
    ends_turn: bool = False
    needs_approval: bool | Callable[..., bool | Awaitable[bool]] = False
    when: Callable[[Any], bool] | None = None
    inherited: bool = False
    function: Callable[..., Any] | None = None

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Call the function as it was written, with no check and no approval."""
        if self.function is None:
            raise TypeError(f"tool {self.name} was not made from a function: await its `run`")
        return self.function(*arguments, **keywords)

    @cached_property
    def spec(self) -> ToolSpec:
        """The tool as a model sees it."""
        return ToolSpec(self.name, self.description, self.parameters)


@joined
class ChangingTools(dict[str, Tool]):
    """Tools by name that their plugin may change while the agent runs. Each step sees the latest."""


ToolLike = Tool | Callable[..., Any]


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    sequential: bool
    repeatable: bool
    ends_turn: bool
    needs_approval: bool | Callable[..., bool | Awaitable[bool]]
    when: Callable[[Any], bool]


@overload
def tool(function: ToolLike, /, **options: Unpack[ToolOptions]) -> Tool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """A tool from a function's name, type hints and docstring. A parameter of type `Turn` gets the turn.

    The options are `name`, `description`, `sequential`, `repeatable`, `ends_turn`, `needs_approval` and
    `when`, which `Tool` describes. `needs_approval` may be a function, sync or async, of some of the tool's
    parameters, of `call` and of `turn`, all by name. The `Approver` is asked unless it returns `False`.
    """
    if function is None:
        return partial(tool, **options)
    if isinstance(function, Tool):
        return msgspec.structs.replace(function, **options)
    if not callable(function):
        raise ConfigError(f"tools: expected a function or a Tool, got {type(function).__name__}")
    source: Any = function.func if isinstance(function, partial) else function
    name = options.get("name") or getattr(source, "__name__", type(source).__name__)
    doc = inspect.getdoc(source)
    if not inspect.isroutine(source):
        source = source.__call__
        doc = inspect.cleandoc(source.__doc__ or doc or "")
    description, notes = split_docstring(doc or "")
    try:
        signature = Signature(function, source, notes)
    except (NameError, TypeError, ValueError) as error:
        raise ConfigError(f"tool {name}: {error}") from None
    run = _await if inspect.iscoroutinefunction(source) else _run_in_thread
    fields: dict[str, Any] = {"name": name, "description": description, **options}
    return Tool(parameters=signature.schema, run=run, parse=signature.bind, function=function, **fields)


def tools_by_name(candidates: Iterable[ToolLike], problems: list[str]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for candidate in listed(candidates, "tools", "[function]", problems):
        try:
            each = candidate if isinstance(candidate, Tool) else tool(candidate)
        except ConfigError as error:
            problems += error.problems
            continue
        if not _LEGAL_NAME.fullmatch(each.name):
            problems.append(
                f"tool {each.name!r}: a name is up to 64 of A-Z, a-z, 0-9, _ and -, and starts with a letter "
                "or _ (rename it with tool(function, name=...))"
            )
        elif not can_decide(each.needs_approval, each.parameters):
            problems.append(
                f"tool {each.name}: needs_approval must take only parameters named as the tool's, "
                "or `call` or `turn`"
            )
        elif tools.setdefault(each.name, each) is not each:
            problems.append(f"two tools are named {each.name!r} (rename one with tool(function, name=...))")
    return tools


async def _await(call: Callable[[], Awaitable[object]]) -> object:
    return await call()


async def _run_in_thread(call: Callable[[], object]) -> object:
    """What the function returns may still be async, as under a decorator that is not."""
    before = cancels()
    job = asyncio.get_running_loop().run_in_executor(_threads(), copy_context().run, _call, call)
    value = await with_grace(job, before)  # A cancel cannot stop a thread.
    if cancels() > before and (inspect.isawaitable(value) or inspect.isasyncgen(value)):
        raise asyncio.CancelledError  # The work itself is still to come.
    if inspect.isasyncgen(value):
        return [item async for item in value]
    return await value if inspect.isawaitable(value) else value


def _call(call: Callable[[], object]) -> object:
    try:
        value = call()
        return list(value) if isinstance(value, Iterator) else value
    except StopIteration as error:  # A future cannot hold it, and would never finish.
        raise RuntimeError("the tool raised StopIteration") from error


@cache
def _threads() -> Executor:
    """Not the loop's default pool: that has few threads, and slow tools would hold up name resolution."""
    from concurrent.futures import ThreadPoolExecutor  # An agent with async tools never needs it.

    return ThreadPoolExecutor(max_workers=64, thread_name_prefix="inspan-tool")
