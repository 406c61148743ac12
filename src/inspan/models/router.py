"""The model that the settings select, with retries and a fallback."""

import asyncio
import os
from collections.abc import Sequence
from random import uniform

from msgspec.structs import replace

from inspan.core import (
    AssistantMessage,
    ConfigError,
    Delta,
    Emit,
    ModelError,
    ModelReply,
    ModelRequest,
    TransientError,
    Withdrawn,
    telemetry,
)
from inspan.core.model import discard
from inspan.models.access import Access
from inspan.models.exchange import exchange
from inspan.models.failures import Attempt, StaleStateError
from inspan.models.providers import route_for, split_selection
from inspan.models.settings import ModelSettings, SettingsStore

_LONGEST_WAIT_SECONDS = 120


class Router:
    """The `LanguageModel`; with `fast`, the `UtilityLlm`, which prefers the fast model."""

    def __init__(
        self, access: Access, settings: SettingsStore, max_retries: int = 2, *, fast: bool = False
    ) -> None:
        self._access = access
        self._settings = settings
        self._max_retries = max_retries
        self._fast = fast
        self._session_id = os.urandom(16).hex()  # For calls outside any conversation.

    async def generate(self, request: ModelRequest, emit: Emit = discard) -> ModelReply:
        settings = await self._settings.load()
        selection = settings.model
        if self._fast and settings.fast_model:  # The main model's effort may be one that it refuses.
            selection, settings = settings.fast_model, replace(settings, effort=None)
        if not selection:
            raise ConfigError("no model is selected", hint='pass one, as in Models(model="provider:id")')
        if not request.session_id:
            request = replace(request, session_id=self._session_id)
        stream = _Stream(emit)
        try:
            return await self._call(selection, request, settings, stream)
        except TransientError as error:
            if not settings.fallback_model or settings.fallback_model == selection:
                raise
            first = error
        stream.withdraw(first)
        try:
            return await self._call(settings.fallback_model, request, settings, stream)
        except ModelError as error:
            error.message += f"\n  it was the fallback, after {first.message}"
            raise

    async def _call(
        self, selection: str, request: ModelRequest, settings: ModelSettings, stream: "_Stream"
    ) -> ModelReply:
        with telemetry.span("providers.generate", {"llm.model": selection}) as span:
            reply = await self._with_retries(selection, request, settings, stream)
            telemetry.count_usage(reply.usage, selection)
            if span:
                span.set_attribute("llm.finish_reason", reply.stop)
                span.set_attribute("llm.reasoning", telemetry.content(reply.message.reasoning))
            return reply

    async def _with_retries(
        self, selection: str, request: ModelRequest, settings: ModelSettings, stream: "_Stream"
    ) -> ModelReply:
        provider, retries = split_selection(selection)[0], 0
        while True:
            try:
                grant = await self._access.grant(provider)  # Each time: a token can expire during a wait.
                route = route_for(selection, self._access.endpoints, grant.url)
                attempt = Attempt(route, request, grant, self._access.proxy_secrets)
                return await exchange(attempt, settings, stream.send)
            except StaleStateError as error:
                # Otherwise one stale signature would fail every later turn of the session.
                if (bare := _without_state(request, route.origin)) is None:
                    raise
                request = bare
                stream.withdraw(error)
            except TransientError as error:
                wait = backoff(retries) if error.retry_after is None else error.retry_after
                if retries >= self._max_retries or wait > _LONGEST_WAIT_SECONDS:
                    raise
                retries += 1
                stream.withdraw(error)
                await asyncio.sleep(wait)


def backoff(retries: int) -> float:
    """Half a second, doubling to eight. The jitter keeps concurrent turns from retrying together."""
    return 0.5 * (1 << min(retries, 4)) * uniform(0.75, 1)


def _without_state(request: ModelRequest, origin: str) -> ModelRequest | None:
    messages = [
        replace(m, state=None)
        if isinstance(m, AssistantMessage) and m.state and m.state.origin == origin
        else m
        for m in request.messages
    ]
    return None if messages == list(request.messages) else replace(request, messages=messages)


class _Stream:
    """Passes deltas on, and knows whether a failed attempt left any to withdraw."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._emitted = False

    def send(self, deltas: Sequence[Delta]) -> None:
        for delta in deltas:
            self._emitted = True
            self._emit(delta)

    def withdraw(self, error: ModelError) -> None:
        if self._emitted:
            self._emitted = False
            self._emit(Withdrawn(error.message))
