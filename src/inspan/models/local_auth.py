"""Credentials in `auth.json` files, shared between processes."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from inspan.core import AuthError, Redacted
from inspan.home import inspan_home
from inspan.models.auth import RefreshingStore, log, log_unsaved
from inspan.models.credentials import ApiKey, Credential, Local, OAuth, checked, decode_secret
from inspan.models.files import encode, locked, read_versioned, write_versioned
from inspan.models.oauth import VENDOR_URLS, SubscriptionUrls
from inspan.models.redaction import redact
from inspan.models.transport import ModelsTransport


class LocalAuthStore(RefreshingStore):
    """Reads its files on every call, so a login elsewhere applies to the next one.

    `home` is inspan's own folder: `INSPAN_HOME`, else `~/.inspan`.
    """

    def __init__(
        self,
        workspace: Path | str = ".",
        home: Path | str | None = None,
        *,
        inherit_previous: bool = True,
        transport: ModelsTransport | None = None,
        urls: SubscriptionUrls = VENDOR_URLS,
    ) -> None:
        super().__init__(transport, urls)
        self._home = Path(home or inspan_home()).resolve()
        self._project = Path(workspace, ".inspan").resolve()
        self._folders = list(dict.fromkeys([self._home, self._project]))
        names = ("auth.json", "runtime/auth.json") if inherit_previous else ("runtime/auth.json",)
        # Each file with the folder whose lock guards it. Later ones win.
        self._files = {folder / name: folder for name in names for folder in self._folders}
        self._approvals = self._home / "runtime" / "approved-urls.json"
        self._warned: set[str] = set()
        self._unsaved: dict[tuple[str, Credential], OAuth] = {}

    @property
    def path(self) -> Path:
        """Where a login lands."""
        return _runtime_file(self._home)

    async def all(self) -> Mapping[str, Credential]:
        return {provider: credential for provider, (_, credential) in self._winners(self._files).items()}

    def source(self, provider: str) -> Path | None:
        """The file whose credential is in force."""
        return self._winners(self._files).get(provider, (None,))[0]

    async def set(self, provider: str, credential: Credential) -> None:
        checked(provider, credential)
        async with locked(self._home, "auth", AuthError):
            _write(self.path, provider, credential)

    async def remove(self, provider: str) -> None:
        """From every file, so that an older credential does not take its place."""
        holders = {folder for path, folder in self._files.items() if provider in _read(path)}
        for folder in holders:
            async with locked(folder, "auth", AuthError):
                for path in self._files:
                    if self._files[path] == folder and provider in _read(path):
                        _write(path, provider, None)

    def unapproved_url(self, provider: str) -> str | None:
        """The base URL that the workspace gives this provider, if it still waits for `approve`."""
        held = [_read(path).get(provider) for path, folder in self._files.items() if folder != self._home]
        last = next(filter(None, reversed(held)), None)
        if isinstance(last, Local) and not self._is_approved(provider, last.base_url):
            return last.base_url
        return None

    async def approve(self, provider: str, base_url: str) -> None:
        """Let this workspace send this provider's prompts to this URL. The record is kept in `home`."""
        async with locked(self._home, "auth", AuthError):
            approvals = read_versioned(self._approvals)
            write_versioned(self._approvals, {**approvals, self._digest(provider, base_url): provider})

    async def _replace(self, provider: str, stale: OAuth) -> OAuth | None:
        folder = self._files.get(self.source(provider) or self.path, self._home)
        target = _runtime_file(folder)
        # A file that outranks the target hides the new token for now, but is no reason to lose it.
        files = list(self._files)
        files = files[: files.index(target) + 1]

        def still_kept() -> bool:
            return self._winners(files).get(provider, (None, None))[1] == stale

        # Not the lock for writing, so that a login or logout need not wait for the token request.
        async with locked(folder, f"refresh-{provider}", AuthError):
            if not still_kept() or (fresh := await self._request(provider, stale)) is None:
                return None
            try:
                async with locked(folder, "auth", AuthError):
                    if not still_kept():
                        return None
                    _write(target, provider, fresh)
            except AuthError as error:
                self._unsaved[provider, stale] = fresh
                log_unsaved(provider, fresh, error)
            return fresh

    def _winners(self, files: Iterable[Path]) -> dict[str, tuple[Path, Credential]]:
        winners = {}
        for path in files:
            for provider, credential in _read(path).items():
                while successor := self._unsaved.get((provider, credential)):
                    credential = successor
                if self._counts(path, provider, credential):
                    winners[provider] = path, credential
        return winners

    def _counts(self, path: Path, provider: str, credential: Credential) -> bool:
        """A downloaded repository must not redirect prompts."""
        if not isinstance(credential, Local) or self._files[path] == self._home:
            return True
        if self._is_approved(provider, credential.base_url):
            return True
        if provider not in self._warned:
            self._warned.add(provider)
            message = "%s sends %r to %r, which is ignored until you approve it with `inspan login`"
            log.warning(message, path, provider, redact(credential.base_url))
        return False

    def _is_approved(self, provider: str, base_url: str) -> bool:
        return self._digest(provider, base_url) in read_versioned(self._approvals)

    def _digest(self, provider: str, base_url: str) -> str:
        from hashlib import sha256

        return sha256(repr((str(self._project), provider, base_url)).encode()).hexdigest()


def _runtime_file(folder: Path) -> Path:
    return folder / "runtime" / "auth.json"


def _read(path: Path) -> dict[str, Credential]:
    return {provider: _decode(path, provider, entry) for provider, entry in read_versioned(path).items()}


def _decode(path: Path, provider: str, entry: Any) -> Credential:
    if isinstance(entry, str):
        return ApiKey(Redacted(entry))
    try:
        credential = checked(provider, msgspec.convert(entry, Credential, dec_hook=decode_secret))
        if isinstance(credential, Local) or not {"baseUrl", "base_url", "url"}.intersection(entry):
            return credential
        # Ignoring the URL would send a gateway's key, and the prompts, to the vendor.
        problem = 'only the type "local" has a URL: name a server that takes a key under endpoints'
    except AuthError as error:
        problem = error.message
    except msgspec.ValidationError as error:  # It quotes a bad type, which may be a misplaced key.
        problem = "its type is not api_key, oauth or local" if str(error).endswith("`$.type`") else str(error)
    message = f"{path} has a bad entry for {provider!r}: {problem}"
    raise AuthError(message, provider=provider, hint="repair or delete that entry")


def _write(path: Path, provider: str, credential: Credential | None) -> None:
    """Other entries go back as they were read, with any keys that we do not know."""
    entries = read_versioned(path)
    written = [(provider, msgspec.json.decode(encode(credential)))] if credential else []
    for name, entry in [*entries.items(), *written]:  # Ours too: JSON has no infinite `expires`.
        _decode(path, name, entry)
    entries[provider] = credential
    write_versioned(path, {name: entry for name, entry in entries.items() if entry is not None})
