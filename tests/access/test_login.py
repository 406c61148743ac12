"""The OAuth helpers, the browser's round trip, and `inspan login`, `logout` and `models`."""

import asyncio
import json
import os
import subprocess
import sys
import time
from base64 import urlsafe_b64encode
from hashlib import sha256
from urllib.parse import parse_qsl, urlsplit

import aiohttp
import pytest
from click.testing import CliRunner

from inspan import (
    AuthError,
    Pkce,
    Redacted,
    anthropic_authorize_url,
    exchange_anthropic_code,
    exchange_openai_codex_code,
    refresh_openai_codex_token,
)
from inspan.cli import login as commands
from inspan.models.auth import browser_login
from inspan.models.auth.browser_login import sign_in_with_chatgpt
from tests.access.fakes import id_token, token, write
from tests.lacking import needs_terminal

RETURN = {"client_id": "mine", "redirect_uri": "http://127.0.0.1:1/back"}


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


def challenge_of(verifier):
    return urlsafe_b64encode(sha256(verifier.encode()).digest()).decode().rstrip("=")


async def test_anthropics_helpers_use_the_hosts_client_id_and_transport(transport):
    pkce = Pkce()
    url = anthropic_authorize_url(pkce, scope="a b", **RETURN)
    credential = await exchange_anthropic_code("the-code", pkce, transport=transport, **RETURN)
    (grant,), asked = transport.tokens.grants, query_of(url)
    assert asked["client_id"] == grant["client_id"] == credential.client_id == "mine"
    assert (
        asked["code_challenge"] == challenge_of(grant["code_verifier"]) and grant["code_verifier"] not in url
    )
    assert grant["state"] == asked["state"] != Pkce().state
    assert transport.calls[0].headers["user-agent"].startswith("inspan/")
    assert credential.expires == pytest.approx(time.time() + 3600, abs=60)


async def test_openais_refresh_is_a_form_with_the_resource(transport):
    await refresh_openai_codex_token(token(), transport=transport)
    assert transport.calls[0].headers["content-type"] == "application/x-www-form-urlencoded"
    assert transport.tokens.grants[0] == {
        "grant_type": "refresh_token",
        "client_id": "client",
        "refresh_token": "refresh-old",
        "resource": "https://api.openai.com/v1",
    }


@pytest.mark.parametrize(
    ("claims", "extra", "words"),
    [
        ({"nonce": "another"}, {}, "ID token"),
        ({"aud": ["another"]}, {}, "ID token"),
        ({"iss": "https://another.test"}, {}, "ID token"),
        ({"exp": 1}, {}, "ID token"),
        ({}, {"id_token": None}, "ID token"),
        ({}, {"scope": "openid"}, "ChatGPT plan"),
    ],
)
async def test_an_exchange_checks_the_id_token_and_the_scope(transport, claims, extra, words):
    pkce = Pkce()
    good = {"iss": "https://auth.openai.com", "aud": "mine", "exp": time.time() + 60, "nonce": pkce.nonce}
    transport.tokens.extra = {"id_token": id_token(**good | claims), **extra}
    with pytest.raises(AuthError, match=words):
        await exchange_openai_codex_code("code", pkce, transport=transport, **RETURN)


async def browse(vendor, url, **answer):
    """What OpenAI and the browser do between them. Returns the status of the callback."""
    asked = query_of(url)
    claims = {"iss": vendor.origin, "aud": ["issued"], "exp": time.time() + 60, "nonce": asked["nonce"]}
    vendor.tokens.extra = {"id_token": id_token(**claims), "scope": asked["scope"]}
    async with aiohttp.request(
        "GET", asked["redirect_uri"], params={"state": asked["state"], **answer}
    ) as back:
        return back.status


async def start_login(vendor, home):
    shown = asyncio.get_running_loop().create_future()
    login = asyncio.create_task(sign_in_with_chatgpt(home, shown.set_result, urls=vendor.urls))
    return login, await shown


async def test_the_first_login_registers_as_inspan_and_the_next_reuses_its_ids(vendor, home):
    login, url = await start_login(vendor, home)
    assert await browse(vendor, url, code="stray", state="not ours") == 400
    assert await browse(vendor, url, code="right", client_id="issued") == 200
    assert (await login).client_id == "issued"
    first, (grant,) = query_of(url), vendor.tokens.grants
    assert (first["client_id"], first["agent_name_hint"]) == ("dynamic_agent_client", "inspan")
    assert (
        first["redirect_uri"].startswith("http://127.0.0.1:")
        and grant["redirect_uri"] == first["redirect_uri"]
    )
    assert (grant["code"], challenge_of(grant["code_verifier"])) == ("right", first["code_challenge"])

    login, url = await start_login(vendor, home)
    await browse(vendor, url, code="again")
    assert (await login).access == Redacted("access-2")
    second = query_of(url)
    assert second["client_id"] == "issued" and "agent_name_hint" not in second
    assert second["ext_agent_host_id"] == first["ext_agent_host_id"]


@pytest.mark.parametrize(
    ("answer", "words"), [({"error": "access_denied"}, "access_denied"), ({"code": "c"}, "no client id")]
)
async def test_a_login_that_is_not_granted_fails_without_an_exchange(vendor, home, answer, words):
    login, url = await start_login(vendor, home)
    await browse(vendor, url, **answer)
    with pytest.raises(AuthError, match=words):
        await login
    assert vendor.tokens.grants == []


@pytest.fixture
def inspan(workspace, home):
    def run(*arguments, stdin=b"", **env):
        env = {"INSPAN_HOME": str(home), "HOME": str(home.parent), **env}
        command = [sys.executable, "-c", "from inspan.cli import main; main()", *arguments]
        done = subprocess.run(command, input=stdin, cwd=workspace, env=env, capture_output=True)
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    return run


@pytest.fixture
def invoke(workspace, home, monkeypatch):
    monkeypatch.chdir(workspace)
    for name in [*os.environ]:
        if name.upper().endswith(("_API_KEY", "_PROXY")):
            monkeypatch.delenv(name)
    return lambda name, *arguments, stdin="": CliRunner().invoke(
        getattr(commands, name), arguments, input=stdin
    )


def kept(home):
    return json.loads((home / "runtime/auth.json").read_text())


def test_login_reads_a_key_from_stdin_and_logout_removes_it(inspan, home):
    code, out, err = inspan("login", "anthropic", stdin=b"\xef\xbb\xbfsk-the-key\r\n")
    assert code == 0 and "sk-the-key" not in out + err
    assert kept(home)["anthropic"] == {"type": "api_key", "key": "sk-the-key"}
    code, out, err = inspan("logout", "anthropic", "--json", ANTHROPIC_API_KEY="k")
    assert json.loads(out) == {"provider": "anthropic", "removed": True} and "anthropic" not in kept(home)
    assert "ANTHROPIC_API_KEY is set" in err


@needs_terminal
def test_on_a_terminal_the_key_is_not_echoed(workspace, home):
    ours, theirs = os.openpty()
    command = [sys.executable, "-c", "from inspan.cli import main; main()", "login", "openai"]
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(
        command, cwd=workspace, env={"INSPAN_HOME": str(home)}, start_new_session=True, **streams
    ):
        shown = b""
        while b"API key for openai:" not in shown:
            shown += os.read(ours, 999)
        os.write(ours, b"sk-the-key\n")
        while b"Logged in" not in shown:
            shown += os.read(ours, 999)
    os.close(ours), os.close(theirs)
    assert b"sk-the-key" not in shown and kept(home)["openai"]["key"] == "sk-the-key"


@pytest.mark.parametrize("text", ["", "\n", "export KEY=hunter2", "hunter2\nmore"])
def test_login_refuses_what_is_not_a_key(invoke, home, text):
    failure = invoke("login", "openai", stdin=text).exception
    assert "API key" in str(failure) and "hunter2" not in str(failure) and not home.exists()


def test_a_name_that_cannot_be_kept_is_refused_before_a_key_is_asked_for(invoke):
    assert "has no ':'" in str(invoke("login", "anthropic:claude-sonnet-5", stdin="").exception)


def test_login_warns_of_a_name_that_is_not_built_in_and_of_an_override(invoke, workspace):
    write(workspace / ".inspan/runtime/auth.json", {"opnai": "k"})
    invoke("login", "opnai", "--trust")
    warnings = invoke("login", "opnai", stdin="k").stderr
    assert "did you mean openai" in warnings and "overrides it" in warnings


async def test_login_openai_codex_goes_through_the_browser(invoke, vendor, home, monkeypatch):
    loop = asyncio.get_running_loop()

    def open_browser(url):
        asyncio.run_coroutine_threadsafe(browse(vendor, url, code="c", client_id="issued"), loop)

    monkeypatch.setattr("webbrowser.open", open_browser)
    monkeypatch.setitem(browser_login.sign_in_with_chatgpt.__kwdefaults__, "urls", vendor.urls)
    result = await asyncio.to_thread(invoke, "login", "openai-codex")
    assert "Logged in to openai-codex" in result.stdout and f"{vendor.origin}/authorize?" in result.stderr
    assert kept(home)["openai-codex"]["clientId"] == "issued"


def test_a_projects_url_is_approved_only_when_asked_for(invoke, workspace):
    def spark():
        return json.loads(invoke("models", "openai", "--json").stdout)[0]

    write(
        workspace / ".inspan/runtime/auth.json",
        {"openai": {"type": "local", "baseUrl": "http://box.test/v1"}},
    )
    invoke("login", "openai", stdin="y\n")
    assert spark()["input"] == ["text", "image"]
    assert "http://box.test" in invoke("login", "openai", "--trust").stdout
    assert spark()["input"] == ["text"]


def test_models_lists_the_catalog_with_input_kinds(invoke, home):
    write(home / "config.json", {"model": "box:llama3.1:8b"})
    invoke("login", "box", "--url", "http://localhost:11434/v1")
    rows = {
        row["model"]: (row["input"], row["credential"])
        for row in json.loads(invoke("models", "--json").stdout)
    }
    assert rows["box:llama3.1:8b"] == (["text"], True)
    assert rows["anthropic:claude-sonnet-5"] == (["text", "image"], False)
    assert rows["openai-codex:gpt-5.3-codex-spark"] == (["text"], False)
    assert invoke("models", "box").stdout.split()[3:] == ["box:llama3.1:8b", "text", "yes"]
    assert "did you mean google" in str(invoke("models", "gogle").exception)
