"""Which model serves each role, and the stores that keep that choice."""

from typing import Literal, Protocol

import msgspec

Role = Literal["main", "fast", "fallback"]


class ModelSettings(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    model: str | None = None
    fast_model: str | None = None
    fallback_model: str | None = None
    effort: str | None = None
    max_output_tokens: int | None = None


class SettingsStore(Protocol):
    async def load(self) -> ModelSettings:
        """The settings now. Called before every model call."""

    async def set_role(self, role: Role, selection: str | None) -> None:
        """Give a role a `provider:model` selection, or clear it."""

    async def set(self, key: str, value: str | int | None) -> None:
        """Change one field of `ModelSettings`, or clear it."""
