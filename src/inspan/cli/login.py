"""`inspan login`, `logout` and `models`."""

import asyncio
import json
import os
import sys

import click

from inspan.core import Agent, ModelCatalog, ModelInfo, Redacted
from inspan.errors import InspanError, nearest
from inspan.models import ApiKey, AuthStore, Credential, Local, LocalAuthStore, Models
from inspan.models.access import KEY_VARIABLES
from inspan.models.files import inspan_home
from inspan.models.providers import PROVIDERS
from inspan.models.redaction import redact

_json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


@click.command()
@click.argument("provider")
@click.option(
    "--url", metavar="BASE", help="Send PROVIDER's calls to this chat-completions server, with no key."
)
@click.option("--trust", is_flag=True, help="Approve the URL that this project's auth.json gives PROVIDER.")
@click.option("--no-browser", is_flag=True, help="For openai-codex: print the address, and open nothing.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="For openai-codex: where the browser returns."
)
@_json_option
def login(provider: str, url: str | None, trust: bool, no_browser: bool, port: int, as_json: bool) -> None:
    """Keep a credential for a provider or an endpoint.

    An API key is read from a hidden prompt or standard input. openai-codex signs in through the browser.
    """
    store = LocalAuthStore()
    if not url and (pending := store.unapproved_url(provider)):
        question = f"This project sends {provider} prompts to {redact(pending)!r}."
        if trust or (sys.stdin.isatty() and click.confirm(f"{question} Allow it?", err=True)):
            asyncio.run(store.approve(provider, pending))
            result = {"provider": provider, "approved": redact(pending)}
            return _print(result, f"Approved {redact(pending)!r} for {provider} in this project.", as_json)
        _warn(f"{question} That is ignored until you approve it, here or with --trust.")

    credential: Credential
    if url:
        credential = Local(url)
    elif provider == "openai-codex":
        credential = _sign_in(port, no_browser)
    else:
        if provider not in PROVIDERS:
            _warn(f"{provider} is not built in, so only an endpoint of that name will use the key")
            click.echo(f"  hint: {nearest(provider, PROVIDERS)}", err=True)
        credential = ApiKey(_read_key(provider))
    asyncio.run(store.set(provider, credential))
    if (source := store.source(provider)) != store.path:
        _warn(f"in this project, {source} overrides it")
    result = {"provider": provider, "file": str(store.path)}
    return _print(result, f"Logged in to {provider}. The credential is in {store.path}.", as_json)


@click.command()
@click.argument("provider")
@_json_option
def logout(provider: str, as_json: bool) -> None:
    """Delete a provider's credential, from your files and this project's."""
    store = LocalAuthStore()
    removed = bool(store.source(provider) or store.unapproved_url(provider))
    asyncio.run(store.remove(provider))
    if variable := _set_variable(provider):
        _warn(f"{variable} is set, and still applies")
    words = f"Logged out of {provider}." if removed else f"There was no credential for {provider}."
    _print({"provider": provider, "removed": removed}, words, as_json)


@click.command()
@click.argument("provider", required=False)
@_json_option
def models(provider: str | None, as_json: bool) -> None:
    """List the known models, what each reads, and whether you have a credential for it."""
    catalog, held = asyncio.run(_catalog())
    if provider and provider not in (known := {model.provider for model in catalog}):
        raise InspanError(f"no models are known for {provider!r}", hint=nearest(provider, known))
    rows = [
        (model, model.provider in held or bool(_set_variable(model.provider)))
        for model in catalog
        if provider in (None, model.provider)
    ]
    width = max(len(model.selection) for model, _ in rows)
    lines = [f"{'MODEL':{width}}  INPUT        CREDENTIAL"]
    lines += [
        f"{m.selection:{width}}  {', '.join(m.input):11}  {'yes' if ready else 'no'}" for m, ready in rows
    ]
    result = [
        {"model": m.selection, "provider": m.provider, "id": m.id, "input": m.input, "credential": ready}
        for m, ready in rows
    ]
    _print(result, "\n".join(lines), as_json)


async def _catalog() -> tuple[list[ModelInfo], set[str]]:
    # Nothing is sent, so a proxy that inspan cannot use is no reason to fail.
    async with Agent.define([Models(no_proxy="*")]) as agent:
        return list(await agent.get(ModelCatalog).models()), set(await agent.get(AuthStore).all())


def _read_key(provider: str) -> Redacted:
    if sys.stdin.isatty():
        text = click.prompt(f"API key for {provider}", hide_input=True, err=True)
    else:
        text = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    key = text.strip()
    if not (key and key.isascii() and key.isprintable()) or " " in key:
        problem = "that is not an API key, which is one word of ASCII" if key else "no API key was given"
        raise InspanError(problem, hint=f"type it at the prompt, or run: inspan login {provider} < key.txt")
    return Redacted(key)


def _sign_in(port: int, no_browser: bool) -> Credential:
    import webbrowser
    from threading import Thread

    from inspan.models.browser_login import sign_in_with_chatgpt

    def show(address: str) -> None:
        click.echo(f"Sign in with ChatGPT at this address:\n\n  {address}\n", err=True)
        if not no_browser:  # Some browsers' commands do not return until the window closes.
            Thread(target=webbrowser.open, args=(address,), daemon=True).start()

    return asyncio.run(sign_in_with_chatgpt(inspan_home(), show, port=port))


def _set_variable(provider: str) -> str | None:
    variable = KEY_VARIABLES.get(provider)
    return variable if variable and os.environ.get(variable) else None


def _warn(message: str) -> None:
    click.echo(f"warning: {message}", err=True)


def _print(result: object, words: str, as_json: bool) -> None:
    click.echo(json.dumps(result, indent=2) if as_json else words)
