"""Read type annotations, also those kept as text that name a type which is local to a function."""

import inspect
import sys
from types import FrameType, NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints


def members(annotation: Any) -> tuple[Any, ...]:
    """A union's alternatives; anything else is its own only one."""
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def name_of(annotation: Any) -> str:
    """A type as its user wrote it."""
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return " or ".join(map(repr, args))
    if origin is Annotated:
        return name_of(args[0])
    if origin in (Union, UnionType):
        return " or ".join(map(name_of, args))
    name = "None" if annotation is NoneType else getattr(annotation, "__name__", str(annotation))
    return f"{name}[{', '.join(map(name_of, args))}]" if args else name


def is_protocol(kind: Any) -> bool:
    """`typing.is_protocol`, which came with Python 3.13."""
    return isinstance(kind, type) and getattr(kind, "_is_protocol", False)


def protocol_methods(kind: Any) -> list[str]:
    """The public methods of a protocol. Any other type has none."""
    if not is_protocol(kind):
        return []
    return [name for name, member in vars(kind).items() if name[0] != "_" and callable(member)]


def local_names(defined: Any) -> dict[str, Any]:
    """The types among the locals of the running functions that a class or function was written in."""
    qualname, module = getattr(defined, "__qualname__", ""), getattr(defined, "__module__", None)
    names: dict[str, Any] = {}
    frame: FrameType | None = sys._getframe(1) if "<locals>" in qualname else None
    while frame:
        encloses = qualname.startswith(f"{frame.f_code.co_qualname}.<locals>.")
        if encloses and frame.f_globals.get("__name__") == module:
            names = {name: value for name, value in frame.f_locals.items() if _may_annotate(value)} | names
        frame = frame.f_back
    return names


def class_names(cls: type) -> dict[str, Any]:
    """What a class's annotations can name beside its module's globals. A plugin remembers its own, since
    the function that made it may have returned."""
    nested = {name: value for name, value in vars(cls).items() if isinstance(value, type)}
    return {**getattr(cls, "_names", {}), **local_names(cls), cls.__name__: cls, **nested}


def resolved(annotation: Any, function: Any, names: dict[str, Any], *, extras: bool = False) -> Any:
    """One annotation of a function, so that another which only a type checker can resolve does no harm."""
    holder = SimpleNamespace(__annotations__={"it": annotation})
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    try:
        return get_type_hints(holder, scope, names, include_extras=extras)["it"]
    except NameError as error:
        raise NameError(f"{error} (define or import it at the top of its module)") from None


def _may_annotate(value: object) -> bool:
    return callable(value) or inspect.ismodule(value) or get_origin(value) is not None
