"""Tools: made from typed functions, or from a ready JSON schema."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextvars import copy_context
from enum import Enum
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any, TypedDict, Unpack, overload

import msgspec
from msgspec import Struct

from inspan.core.cancels import cancels, with_grace
from inspan.core.docstrings import split_docstring
from inspan.core.errors import ConfigError
from inspan.core.hints import local_names, resolved
from inspan.core.model import ToolSpec
from inspan.core.options import listed, members
from inspan.core.plugin import joined
from inspan.core.shapes import Schema, Shape, object_schema
from inspan.core.turn import Turn

if TYPE_CHECKING:
    from concurrent.futures import Executor

_LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # What every provider accepts.


@joined
class Tool(Struct, frozen=True, kw_only=True, dict=True):
    """`run` gets what `parse` made of the arguments, and returns text, `Media`, or anything JSON can hold."""

    name: str
    description: str = ""
    parameters: Schema = msgspec.field(default_factory=lambda: {"type": "object", "properties": {}})
    run: Callable[[Any], Awaitable[object]]
    parse: Callable[[dict[str, Any]], Any] = dict  # Raises ValueError, which the model is asked to correct.
    sequential: bool = False  # Runs alone, after the step's earlier calls and before its later ones.
    repeatable: bool = False  # Safe to run again when a turn is resumed while it was in flight.
    needs_approval: bool = False  # Asks the `Approver` first, unless a hook allows the call.
    when: Callable[[Turn], bool] | None = None  # Offered only in the steps where this holds.
    inherited: bool = False  # A subagent has it, whatever tools it is given.

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self.parameters)


ToolLike = Tool | Callable[..., Any]


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    sequential: bool
    repeatable: bool
    needs_approval: bool
    when: Callable[[Turn], bool]


@overload
def tool(function: ToolLike, /, **options: Unpack[ToolOptions]) -> Tool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """A tool from a function's name, type hints and docstring. A parameter of type `Turn` gets the turn."""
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
        signature = _Signature(function, source, notes)
    except (NameError, TypeError, ValueError) as error:
        raise ConfigError(f"tool {name}: {error}") from None
    is_async = inspect.iscoroutinefunction(source)

    async def run(call: Callable[[], Any]) -> object:
        if is_async:
            return await call()
        before = cancels()
        job = asyncio.get_running_loop().run_in_executor(_threads(), copy_context().run, _call, call)
        value = await with_grace(job, before)  # A cancel cannot stop a thread.
        if cancels() > before and (inspect.isawaitable(value) or inspect.isasyncgen(value)):
            raise asyncio.CancelledError  # The work itself is still to come.
        if inspect.isasyncgen(value):
            return [item async for item in value]
        return await value if inspect.isawaitable(value) else value

    fields: dict[str, Any] = {"name": name, "description": description, **options}
    return Tool(parameters=signature.schema, run=run, parse=signature.bind, **fields)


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
        elif tools.setdefault(each.name, each) is not each:
            problems.append(f"two tools are named {each.name!r} (rename one with tool(function, name=...))")
    return tools


class _Signature:
    """The parameters of a function, as a model fills them in."""

    def __init__(self, function: Callable[..., Any], source: Any, notes: dict[str, str]) -> None:
        self._function = function
        self._shapes: dict[str, Shape] = {}
        self._required: list[str] = []
        self._turn_parameters: list[str] = []
        self._fields: dict[str, Any] = {}  # pydantic's `Field(...)`, given as a default.
        self._positional: dict[str, Any] = {}
        self._rest: Shape | None = None  # Of `**keywords`.
        bound = function.keywords if isinstance(function, partial) else {}
        self._reserved = {*bound, *inspect.signature(inspect.unwrap(source)).parameters, "self"}
        properties: Schema = {}
        definitions: Schema = {}
        names = local_names(source)
        for name, parameter in inspect.signature(function).parameters.items():
            annotation, default = parameter.annotation, parameter.default
            if name in bound or parameter.kind is parameter.VAR_POSITIONAL:
                continue
            if name == "self" and annotation is parameter.empty:
                raise TypeError("it is a method: take it from an instance, as in tool(shop.refund)")
            annotation = (
                Any if annotation is parameter.empty else resolved(annotation, source, names, extras=True)
            )
            if parameter.kind is parameter.VAR_KEYWORD:
                self._rest = Shape(annotation)
                definitions |= self._rest.definitions
                continue
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self._positional[name] = default
            if Turn in members(annotation):
                self._turn_parameters.append(name)
                continue
            if type(default).__name__ == "FieldInfo":
                annotation, self._fields[name] = Annotated[annotation, default], default
                default = parameter.empty if default.is_required() else None
            try:
                self._shapes[name] = shape = Shape(annotation)
            except TypeError as error:
                raise TypeError(f"parameter `{name}`: {error}") from None
            properties[name] = shape.schema | ({"description": notes[name]} if notes.get(name) else {})
            definitions |= shape.definitions
            if default is parameter.empty:
                self._required.append(name)
            elif isinstance(
                shown := default.value if isinstance(default, Enum) else default, str | int | float
            ):
                properties[name]["default"] = shown
        self.schema = object_schema(properties, self._required, definitions)
        if self._rest:
            self.schema["additionalProperties"] = self._rest.schema or True

    def bind(self, arguments: dict[str, Any]) -> Callable[[], Any]:
        flaws = [f"`{name}` is required" for name in self._required if name not in arguments]
        values = {name: field.get_default(call_default_factory=True) for name, field in self._fields.items()}
        for name, value in arguments.items():
            shape = self._shapes.get(name, None if name in self._reserved else self._rest)
            if shape is None:
                flaws.append(f"`{name}` is not a parameter")
                continue
            try:  # Through JSON, so that the function cannot change the arguments that the history holds.
                values[name] = shape.parse(msgspec.json.encode(value))
            except ValueError as error:
                if value is not None or name in self._required:  # Models send null for "the default".
                    flaws.append(f"`{name}`: {error}")
        if flaws:
            raise ValueError("; ".join(flaws))
        values |= {name: Turn.current() for name in self._turn_parameters}
        positional = [values.pop(name, default) for name, default in self._positional.items()]
        return partial(self._function, *positional, **values)


def _call(call: Callable[[], object]) -> object:
    try:
        value = call()
        return list(value) if isinstance(value, Iterator) else value
    except StopIteration as error:  # A future cannot hold it, and would never finish.
        raise RuntimeError("the tool raised StopIteration") from error


@cache
def _threads() -> "Executor":
    """Not the loop's default pool: that has few threads, and slow tools would hold up name resolution."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max_workers=64, thread_name_prefix="inspan-tool")
