"""The tests that every credential store and every settings store must pass."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from inspan.core import AuthError, ConfigError, Redacted
from inspan.models import ApiKey, AuthStore, Credential, Local, ModelSettings, OAuth, SettingsStore

_SECRET = 'kit-secret " \\ \u2603'
_KEY = ApiKey(Redacted(_SECRET))


def _token(seconds: float) -> OAuth:
    return OAuth(Redacted(f"a {_SECRET}"), Redacted(f"r {_SECRET}"), time.time() + seconds, "client")


def _case(body: Callable[[Any, Any], Coroutine[Any, Any, None]]) -> Callable[..., None]:
    """A test of a new store. It runs its own event loop, so it needs no pytest plugin."""

    def test(self: Any, tmp_path: Path) -> None:
        async def run() -> None:
            await body(self, self.store(tmp_path))

        asyncio.run(run())

    return test


async def _fails(kind: type[Exception], call: Coroutine[Any, Any, object]) -> None:
    try:
        await call
    except kind as error:
        assert "kit-secret" not in str(error), "the error repeats a secret"
    else:
        raise AssertionError(f"expected {kind.__name__}")


class AuthStoreKit:
    """Subclass it as `TestSomething` in a pytest module, and define `store`."""

    def store(self, folder: Path) -> AuthStore:
        """An empty store."""
        raise NotImplementedError

    @_case
    async def test_an_unknown_provider_has_no_credential(self, store: AuthStore) -> None:
        await store.remove("kit")
        assert (await store.get("kit"), await store.resolve("kit"), dict(await store.all())) == (
            None,
            None,
            {},
        )

    @_case
    async def test_each_kind_comes_back_and_replaces_the_last(self, store: AuthStore) -> None:
        kinds: list[Credential] = [_KEY, _token(3600), Local("http://localhost:1/v1"), ApiKey(Redacted(""))]
        for credential in kinds:
            await store.set("kit", credential)
            assert await store.get("kit") == await store.resolve("kit") == credential
            assert dict(await store.all()) == {"kit": credential}

    @_case
    async def test_a_logout_removes_only_its_provider(self, store: AuthStore) -> None:
        await store.set("kit", _KEY)
        await store.set("kit-2", _KEY)
        await store.remove("kit")
        assert dict(await store.all()) == {"kit-2": _KEY}

    @_case
    async def test_concurrent_logins_are_all_kept(self, store: AuthStore) -> None:
        await asyncio.gather(*(store.set(f"kit-{n}", _KEY) for n in range(10)))
        assert len(await store.all()) == 10

    @_case
    async def test_a_listing_is_a_snapshot_that_shows_no_secret(self, store: AuthStore) -> None:
        await store.set("kit", _token(3600))
        listing = await store.all()
        await store.remove("kit")
        assert list(listing) == ["kit"] and "kit-secret" not in repr([listing, store])

    @_case
    async def test_an_expired_token_with_no_refresh_flow_fails_and_stays(self, store: AuthStore) -> None:
        await store.set("kit", expired := _token(-1))
        await _fails(AuthError, store.resolve("kit"))
        assert await store.get("kit") == expired

    @_case
    async def test_a_bad_credential_is_refused_and_changes_nothing(self, store: AuthStore) -> None:
        await store.set("kit", _KEY)
        plain: Any = _SECRET
        for bad in (plain, ApiKey(plain), Local(_SECRET)):
            await _fails(AuthError, store.set("kit", bad))
        assert await store.get("kit") == _KEY


class SettingsStoreKit:
    """Subclass it as `TestSomething` in a pytest module, and define `store`."""

    def store(self, folder: Path) -> SettingsStore:
        """A writable store in which nothing is set."""
        raise NotImplementedError

    @_case
    async def test_each_role_is_set_and_cleared_alone(self, store: SettingsStore) -> None:
        assert await store.load() == ModelSettings()
        await store.set_role("main", "local:llama3.1:8b")
        await store.set_role("fast", "a:fast")
        await store.set_role("fallback", "a:spare")
        full = await store.load()
        await store.set_role("fast", None)
        assert full == ModelSettings(model="local:llama3.1:8b", fast_model="a:fast", fallback_model="a:spare")
        assert await store.load() == ModelSettings(model="local:llama3.1:8b", fallback_model="a:spare")

    @_case
    async def test_concurrent_changes_are_all_kept(self, store: SettingsStore) -> None:
        await asyncio.gather(
            store.set("effort", "low"), store.set("max_output_tokens", 9), store.set("model", "a:b")
        )
        assert await store.load() == ModelSettings(model="a:b", effort="low", max_output_tokens=9)

    @_case
    async def test_a_bad_change_is_refused_and_changes_nothing(self, store: SettingsStore) -> None:
        await store.set_role("main", "a:b")
        role: Any = "unknown"
        await _fails(ConfigError, store.set_role(role, "a:c"))
        await _fails(ConfigError, store.set_role("main", "no-provider"))
        for key, value in (("unknown", "x"), ("model", 5), ("effort", "huge"), ("max_output_tokens", 0)):
            await _fails(ConfigError, store.set(key, value))
        assert await store.load() == ModelSettings(model="a:b")
