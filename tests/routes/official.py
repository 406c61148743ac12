"""Checks a request's body against the vendors' own request types. An undeclared key is a fault too."""

from collections import abc
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict


def faults(request):
    if request.protocol == "chat":
        from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as Body
    elif request.protocol == "responses":
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as Body
    elif "anthropic-beta" in request.headers:
        from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming as Body
    else:
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Body
    return _faults(request.body, Body, "body")


@cache
def _fields(kind):
    return get_type_hints(kind, include_extras=True)


def _faults(value, kind, at):
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Required, NotRequired, Annotated):
        return _faults(value, arguments[0], at)
    if origin in (Union, UnionType):
        return min((_faults(value, option, at) for option in arguments), key=len)
    if is_typeddict(kind) and isinstance(value, dict):
        fields = _fields(kind)
        found = [
            f"{at}.{n} is missing" for n, f in fields.items() if get_origin(f) is Required and n not in value
        ]
        for name, item in value.items():
            found += (
                _faults(item, fields[name], f"{at}.{name}") if name in fields else [f"{at}.{name} is unknown"]
            )
        return found
    if origin in (list, abc.Iterable, abc.Sequence) and isinstance(value, list):
        return [f for i, item in enumerate(value) for f in _faults(item, arguments[0], f"{at}[{i}]")]
    if origin is Literal:
        fits = value in arguments
    else:
        plain = origin or kind
        fits = kind is Any or (
            plain in (object, str, int, bool, dict, type(None)) and isinstance(value, plain)
        )
    return [] if fits else [f"{at} is not {kind}"[:200]] * (1 + 9 * isinstance(value, dict | list))
