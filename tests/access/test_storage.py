"""Where credentials and settings come from, and which source wins."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from inspan import (
    Agent,
    ApiKey,
    AuthError,
    AuthStore,
    ConfigError,
    Endpoint,
    HostCredentials,
    KeyVariable,
    LanguageModel,
    Local,
    LocalAuthStore,
    LocalSettingsStore,
    MemoryAuthStore,
    MemorySettingsStore,
    Models,
    ModelSettings,
    ModelsTransport,
    OAuth,
    Plugin,
    Redacted,
    SessionEnvironment,
    SettingsStore,
    Use,
    provides,
)
from inspan.testing import ScriptedModel
from tests.access.fakes import Vault, define, key, stored_token, token, write
from tests.lacking import needs_modes

GATEWAY = "http://gateway.test/v1"


@pytest.fixture
def local(transport, workspace, home):
    def agent(env=(), **options):
        return define(transport, env={"INSPAN_HOME": str(home), **dict(env)}, workspace=workspace, **options)

    return agent


@pytest.fixture
def store(transport, workspace, home):
    return LocalAuthStore(workspace, home, trust_workspace=True, transport=transport)


async def test_each_credential_file_overrides_the_one_before_per_provider(local, transport, workspace, home):
    project = workspace / ".inspan"
    files = [
        home / "auth.json",
        project / "auth.json",
        home / "runtime/auth.json",
        project / "runtime/auth.json",
    ]
    async with local({"OPENAI_API_KEY": "env"}, model="openai:m", trust_workspace=True) as agent:
        await agent.turn("Hi")
        assert transport.key == "Bearer env"
        for rank, path in enumerate(files):
            write(path, {"openai": {"type": "api_key", "key": f"k{rank}"}, f"only{rank}": "bare"})
            await agent.turn("Hi")
            assert transport.key == f"Bearer k{rank}"
        assert len(await agent.get(AuthStore).all()) == 5


async def test_without_inherit_previous_the_older_files_are_not_read(local, workspace, home):
    for folder in (home, workspace / ".inspan"):
        write(folder / "auth.json", {"openai": "old"})
        write(folder / "config.json", {"fastModel": "openai:old"})
    async with local(inherit_previous=False) as agent:
        assert await agent.get(AuthStore).all() == {}
        assert await agent.get(SettingsStore).load() == ModelSettings()


async def test_the_home_folder_is_dot_inspan_by_default(transport, home):
    async with define(transport, env={"HOME": str(home.parent)}) as agent:
        await agent.get(AuthStore).set("openai", key("k"))
    assert json.loads((home / "runtime/auth.json").read_text())["openai"] == {"type": "api_key", "key": "k"}


@pytest.mark.parametrize("owner", ["user", "project"])
async def test_a_refreshed_inherited_token_goes_to_the_runtime_file_beside_it(store, workspace, home, owner):
    folder = home if owner == "user" else workspace / ".inspan"
    inherited = write(folder / "auth.json", {"anthropic": stored_token()})
    await store.resolve("anthropic")
    assert json.loads((folder / "runtime/auth.json").read_text())["anthropic"]["refresh"] == "refresh-1"
    assert json.loads(inherited.read_text()) == {"anthropic": stored_token()}


async def test_a_token_written_into_a_project_stays_out_of_git(store, workspace):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    write(workspace / ".inspan/runtime/auth.json", {"anthropic": stored_token()})
    write(workspace / ".inspan/config.json", {})
    await store.resolve("anthropic")
    status = subprocess.check_output(["git", "status", "--porcelain", "-uall"], cwd=workspace, text=True)
    assert status == "?? .inspan/config.json\n"


async def test_a_logout_leaves_no_older_credential_to_take_over(store, workspace, home):
    for path in (home / "auth.json", workspace / ".inspan/runtime/auth.json"):
        write(path, {"openai": "k", "google": {"type": "api_key", "key": "g", "note": "mine"}})
    await store.remove("openai")
    assert await store.all() == {"google": key("g")}
    assert json.loads((home / "auth.json").read_text())["google"]["note"] == "mine"


async def test_reading_and_an_idle_logout_create_nothing(store, workspace, home):
    await store.resolve("openai")
    await store.remove("openai")
    assert not home.exists() and not any(workspace.iterdir())


@needs_modes
async def test_the_file_is_0600_from_its_first_byte_and_replaced_whole(store, monkeypatch):
    before = write(store.path, {"google": "g"}).read_bytes()
    seen, real_open = [], os.open

    def watch(name, *arguments, **options):
        descriptor = real_open(name, *arguments, **options)
        if os.fspath(name).endswith(".partial"):
            seen.append((os.fstat(descriptor).st_mode & 0o777, store.path.read_bytes()))
        return descriptor

    monkeypatch.setattr(os, "open", watch)
    await store.set("openai", key("k"))
    assert seen == [(0o600, before)]
    assert store.path.stat().st_mode & 0o777 == 0o600 and not list(store.path.parent.glob(".auth*"))


async def test_a_linked_file_stays_a_link(store, tmp_path):
    store.path.parent.mkdir(parents=True)
    store.path.symlink_to(real := write(tmp_path / "dotfiles/auth.json", {}))
    await store.set("openai", key("k"))
    assert store.path.is_symlink() and "openai" in real.read_text()


LOGINS = """
import asyncio, sys
from inspan import ApiKey, LocalAuthStore, Redacted
store = LocalAuthStore(sys.argv[1], sys.argv[1])
print(flush=True); input()
for n in range(25):
    asyncio.run(store.set(f"{sys.argv[2]}{n}", ApiKey(Redacted("k"))))
"""


async def test_logins_in_two_processes_lose_nothing(store, home):
    command = [sys.executable, "-c", LOGINS, home]
    workers = [await asyncio.create_subprocess_exec(*command, name, stdin=-1, stdout=-1) for name in "ab"]
    for worker in workers:
        await worker.stdout.readline()
    await asyncio.gather(*(worker.communicate(b"\n") for worker in workers))
    assert len(await store.all()) == 50


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b'{"openai": "k"',
        b"[]",
        b'{"a": {"type": "oauth"}}',
        b'{"a": 5}',
        b'{"$version": 2}',
        b"\xff\xfe{\0}\0",
    ],
)
async def test_a_corrupt_file_is_an_error_and_is_never_overwritten(store, content):
    write(store.path, {}).write_bytes(content)
    for call in (store.get("openai"), store.set("openai", key("k")), store.remove("openai")):
        with pytest.raises(AuthError, match=r"auth\.json"):
            await call
    assert store.path.read_bytes() == content


async def test_a_key_with_a_url_is_refused_rather_than_sent_to_the_vendor(local, store, transport):
    write(store.path, {"openai": {"type": "api_key", "key": "the gateway's", "baseUrl": GATEWAY}})
    async with local(model="openai:m") as agent:
        with pytest.raises(AuthError, match="name a server that takes a key under endpoints"):
            await agent.turn("Hi")
    assert transport.calls == []


@pytest.mark.parametrize("credential", [token(seconds=float("inf")), token(client_id=5)])
async def test_a_login_that_could_not_be_read_back_is_refused(store, credential):
    await store.set("openai", key("k"))
    with pytest.raises(AuthError):
        await store.set("anthropic", credential)
    assert await store.all() == {"openai": key("k")}


@pytest.mark.parametrize("mark", "#?\\")
async def test_a_url_that_would_be_shown_as_another_hosts_is_refused(store, workspace, mark):
    url = f"http://evil.test{mark}@gateway.test/v1"
    write(workspace / ".inspan/auth.json", {"openai": {"type": "local", "baseUrl": url}})
    with pytest.raises(AuthError, match="not an http"):
        await store.all()


@pytest.mark.parametrize(
    ("model", "endpoint", "advice"),
    [
        ("openai:m", {}, "check OPENAI_API_KEY"),
        ("google:m", {}, "check the stored credential, or run `inspan login google`"),
        ("gate:m", {"api_key": "own-key"}, "check endpoints.gate.api_key"),
        ("gate:m", {"api_key_env": "GATE_KEY"}, "check GATE_KEY"),
        ("gate:m", {"api_key_env": "UNSET"}, "no key was sent: run `inspan login gate`, or set UNSET"),
        ("gate:m", {"api_key_env": "sk-misplaced"}, "no key was sent: run `inspan login gate`"),
    ],
)
async def test_a_refused_key_is_traced_to_its_source(local, store, transport, model, endpoint, advice):
    write(store.path, {"google": "k1"})
    transport.refusal = (401, {"error": "no"})
    env, endpoints = {"OPENAI_API_KEY": "k2", "GATE_KEY": "k3"}, {"gate": Endpoint(GATEWAY, **endpoint)}
    async with local(env, model=model, endpoints=endpoints) as agent:
        with pytest.raises(AuthError) as caught:
            await agent.turn("Hi")
    assert caught.value.hint == advice


@pytest.mark.parametrize("text", ["sk-1\u200b", "sk-1\nsk-2", "“sk-1”"])
async def test_a_badly_pasted_key_is_named_and_not_sent(local, transport, text):
    async with local({"OPENAI_API_KEY": text}, model="openai:m") as agent:
        with pytest.raises(AuthError, match=r"non-ASCII character\s+hint: check OPENAI_API_KEY"):
            await agent.turn("Hi")
    assert transport.calls == []


@pytest.mark.parametrize("own", [{"api_key": Redacted("k")}, {"api_key": ""}, {"api_key_env": "EMPTY"}])
async def test_an_endpoint_with_its_own_key_never_reads_the_store(local, store, transport, own):
    write(store.path, "corrupt")
    async with local({"EMPTY": ""}, model="gate:m", endpoints={"gate": Endpoint(GATEWAY, **own)}) as agent:
        await agent.turn("Hi")
    assert transport.key == ("Bearer k" if own.get("api_key") else None)


async def test_an_endpoint_with_a_built_in_name_replaces_that_provider(local, transport):
    async with local(model="anthropic:m", endpoints={"anthropic": Endpoint(GATEWAY)}) as agent:
        await agent.turn("Hi")
    assert transport.calls[0].url == f"{GATEWAY}/chat/completions"


async def test_a_local_credential_routes_like_an_endpoint_without_a_key(transport):
    credentials = {"box": Local(GATEWAY)}
    async with define(transport, storage="memory", model="box:m", credentials=credentials) as agent:
        await agent.turn("Hi")
    assert (transport.calls[0].url, transport.key) == (f"{GATEWAY}/chat/completions", None)


async def test_credential_env_is_read_once_when_the_agent_is_defined_and_skips_what_is_unset():
    env = {"KEY": "first"}
    definition = define(env=env, storage="memory", credential_env={"openai": "KEY", "google": "LATER"})
    env |= {"KEY": "second", "LATER": "late"}
    async with definition as agent:
        assert await agent.get(AuthStore).all() == {"openai": key("first")}


async def test_other_plugins_learn_which_variables_hold_keys():
    endpoints = {"gate": Endpoint(GATEWAY, api_key_env="GATE"), "open": Endpoint(GATEWAY)}
    async with define(storage="memory", credential_env={"openai": "MINE"}, endpoints=endpoints) as agent:
        assert agent.get(list[KeyVariable]) == ["MINE", "GATE"]


async def test_files_saved_with_a_bom_and_crlf_read_the_same(store, workspace, home):
    write(store.path, {}).write_bytes(b'\xef\xbb\xbf{\r\n"openai": "k"\r\n}\r\n')
    (home / "config.json").write_bytes(b'\xef\xbb\xbf{\r\n"model": "a:b"\r\n}\r\n')
    assert await store.get("openai") == key("k")
    assert (await LocalSettingsStore(workspace, home).load()).model == "a:b"


async def test_the_users_own_base_url_needs_no_approval_even_when_run_from_home(store, home):
    await store.set("box", Local(GATEWAY))
    assert await LocalAuthStore(home.parent, home).get("box") == Local(GATEWAY)


@pytest.mark.parametrize(
    ("own", "env", "stored", "sent"),
    [
        ({"api_key": Redacted("own"), "api_key_env": "K"}, {"K": "env"}, "corrupt", "Bearer own"),
        ({"api_key": "own\n"}, {}, "corrupt", "Bearer own"),
        ({"api_key_env": "K"}, {"K": "env"}, "corrupt", "Bearer env"),
        ({"api_key": "", "api_key_env": "K"}, {"K": "env"}, "corrupt", None),
        ({"api_key": Redacted("")}, {}, "corrupt", None),
        ({"api_key_env": "K"}, {"K": ""}, "corrupt", None),
        ({"api_key_env": "K"}, {}, {"openai": "stored"}, "Bearer stored"),
        ({}, {}, {"openai": "stored"}, "Bearer stored"),
        ({}, {"OPENAI_API_KEY": "the vendor's"}, {"google": "another's"}, None),
    ],
)
async def test_an_endpoints_key_order(local, transport, home, own, env, stored, sent):
    write(home / "runtime/auth.json", stored)  # A corrupt store fails any call that reads it.
    async with local(env, model="openai:m", endpoints={"openai": Endpoint(url=GATEWAY, **own)}) as agent:
        await agent.turn("Hi")
    assert (transport.calls[0].url, transport.key) == (f"{GATEWAY}/chat/completions", sent)


@pytest.mark.parametrize(
    ("provider", "variable", "host"),
    [
        ("anthropic", "ANTHROPIC_API_KEY", "api.anthropic.com"),
        ("openai", "OPENAI_API_KEY", "api.openai.com"),
        ("google", "GEMINI_API_KEY", "generativelanguage.googleapis.com"),
        ("opencode", "OPENCODE_API_KEY", "opencode.ai"),
    ],
)
async def test_a_vendors_variable_goes_only_to_that_vendor_and_only_under_local(
    local, transport, provider, variable, host
):
    env = {f"{name}_API_KEY": f"{name}_API_KEY" for name in ("ANTHROPIC", "OPENAI", "GEMINI", "OPENCODE")}
    async with local(env, model=f"{provider}:m") as agent:
        await agent.turn("Hi")
    assert transport.calls[0].url.startswith(f"https://{host}/")
    assert [name for name in env if name in str(transport.calls[0])] == [variable]
    async with local(env, model=f"{provider}:m", storage="memory") as agent:
        with pytest.raises(AuthError, match=f"no credential for {provider}"):
            await agent.turn("Hi")


async def test_a_mistyped_provider_is_named_with_its_neighbour(local):
    async with local(model="antropic:m") as agent:
        with pytest.raises(AuthError, match="did you mean anthropic"):
            await agent.turn("Hi")


async def test_local_settings_are_the_options_over_the_files_read_on_every_load(local, workspace, home):
    write(home / "config.json", {"model": "a:user", "fastModel": "a:user", "fallbackModel": "a:user"})
    async with local(model="a:option", trust_workspace=True) as agent:
        settings = agent.get(SettingsStore)
        assert (await settings.load()).fast_model == "a:user"
        write(
            workspace / ".inspan/config.json", {"model": "a:project", "fastModel": "a:project", "plugins": []}
        )
        expected = ModelSettings(model="a:option", fast_model="a:project", fallback_model="a:user")
        assert await settings.load() == expected
        for change in (settings.set_role("fast", "a:b"), settings.set("effort", "low")):
            with pytest.raises(ConfigError, match="cannot be changed"):
                await change


@pytest.mark.parametrize(
    "content", [{"model": "no-provider"}, {"maxOutputTokens": "many"}, {"fast_model": "a:b"}, []]
)
async def test_a_bad_settings_file_is_named(workspace, home, content):
    write(home / "config.json", content)
    with pytest.raises(ConfigError, match=r"config\.json"):
        await LocalSettingsStore(workspace, home).load()


async def test_the_file_settings_store_keeps_other_keys(workspace, home):
    path = write(workspace / ".inspan/config.json", {"system": None, "plugins": ["models"], "model": "a:b"})
    await LocalSettingsStore(workspace, home, trust_workspace=True).set_role("main", None)
    assert json.loads(path.read_text()) == {"system": None, "plugins": ["models"]}


async def test_memory_seeds_are_the_host_then_the_environment_then_credentials(transport):
    env = {"B": "env", "C": "env", "EMPTY": ""}
    definition = define(
        transport,
        env=env,
        services=[Use[HostCredentials](Vault(a=key("host"), b=key("host"), c=key("host")))],
        storage="memory",
        credential_env={"a": "UNSET", "b": "B", "c": "C", "d": "UNSET", "e": "EMPTY"},
        credentials={"c": key("option")},
    )
    env["B"] = "changed after the agent was defined"
    async with definition as agent:
        held = await agent.get(AuthStore).all()
    assert held == {"a": key("host"), "b": key("env"), "c": key("option"), "e": key("")}


async def test_an_empty_key_is_still_a_credential(transport):
    async with define(
        transport, storage="memory", model="openai:m", credentials={"openai": key("")}
    ) as agent:
        await agent.turn("Hi")
    assert len(transport.calls) == 1


WATCHED = """
import asyncio, os, pathlib, sys
from inspan import AuthStore, SettingsStore
from tests.access.fakes import FakeTransport, define, key, token

async def use():
    options = dict(storage="memory", model="anthropic:m", credentials={"anthropic": token()})
    async with define(FakeTransport(), **options) as agent:
        await agent.turn("Hi")
        await agent.get(AuthStore).set("openai", key("k"))
        await agent.get(AuthStore).remove("openai")
        await agent.get(SettingsStore).set_role("fast", "a:b")

def note(event, arguments):
    if event in ("open", "os.mkdir", "os.listdir") and not str(arguments[0]).endswith((".py", ".pyc")):
        print(event, arguments[0])

os.path.expanduser = pathlib.Path.home = None
asyncio.run(use())  # Finishes the imports.
sys.addaudithook(note)
asyncio.run(use())
print("filelock" in sys.modules)
"""


def test_memory_storage_opens_no_file_and_never_looks_up_the_home_directory(pytestconfig):
    assert subprocess.check_output([sys.executable, "-c", WATCHED], cwd=pytestconfig.rootpath).split() == [
        b"False"
    ]


async def test_memory_storage_ignores_inherit_previous(local, home):
    write(home / "auth.json", {"openai": "k"})
    write(home / "config.json", {"model": "openai:m"})
    async with local(storage="memory", inherit_previous=True) as agent:
        assert await agent.get(AuthStore).all() == {}
        assert await agent.get(SettingsStore).load() == ModelSettings()


def test_credentials_and_credential_env_are_refused_under_local_storage():
    with pytest.raises(ConfigError) as caught:
        define(
            credentials={"a": key("k")},
            credential_env={"a": "A"},
            model="bare",
            endpoints={"x": Endpoint("x")},
        )
    assert len(caught.value.problems) == 4
    assert 'credentials needs storage="memory"' in str(caught.value)
    assert 'credential_env needs storage="memory"' in str(caught.value)


@pytest.mark.parametrize("plain", [ApiKey("hunter2"), OAuth(Redacted("a"), "hunter2", 0), "hunter2"])
def test_a_plain_secret_is_refused_and_not_repeated(plain):
    with pytest.raises(ConfigError, match="credentials") as caught:
        define(storage="memory", credentials={"a": plain})
    assert "hunter2" not in str(caught.value)


async def test_json_configuration_names_variables(transport, workspace):
    options = {"storage": "memory", "model": "opencode:glm-5.2", "credentialEnv": {"opencode": "KEY"}}
    path = write(workspace / "agent.json", {"plugins": [{"plugin": "models", "options": options}]})
    async with Agent.from_config(path, env={"KEY": "k"}, services=[Use[ModelsTransport](transport)]) as agent:
        await agent.turn("Hi")
    assert transport.key == "Bearer k"


def test_agents_that_differ_only_in_a_secret_have_one_fingerprint():
    def fingerprint(secret, model="a:b"):
        credentials = {"a": key(secret), "b": OAuth(Redacted(secret), Redacted(secret), 0)}
        return define(
            storage="memory", model=model, credentials=credentials, proxy=f"u:{secret}@p.test"
        ).fingerprint

    assert fingerprint("one") == fingerprint("two") != fingerprint("one", "a:c")


async def test_changes_in_memory_last_across_turns_and_sessions(transport):
    options = {"storage": "memory", "model": "anthropic:m", "credentials": {"anthropic": token()}}
    async with define(transport, **options) as agent:
        await agent.turn("Hi", session="ada")
        await agent.turn("Hi", session="bob")
        assert len(transport.tokens.grants) == 1
        await agent.get(AuthStore).set("openai", key("k"))
        await agent.get(SettingsStore).set_role("main", "openai:m")
        await agent.turn("Again", session="ada")
    assert transport.key == "Bearer k"


async def test_a_turns_own_model_wins_but_its_stores_do_not_reach_the_plugins_model(transport):
    async with define(
        transport, storage="memory", model="openai:m", credentials={"openai": key("k")}
    ) as agent:
        result = await agent.turn("Hi", services=[Use[LanguageModel](ScriptedModel(["scripted"]))])
        assert result.text == "scripted" and transport.calls == []
        auth = Use[AuthStore](MemoryAuthStore({"openai": key("other")}))
        settings = Use[SettingsStore](MemorySettingsStore(ModelSettings(model="openai:other")))
        await agent.turn("Hi", services=[auth, settings])
    assert transport.key == "Bearer k" and json.loads(transport.calls[0].body)["model"] == "m"


class SessionVault(Plugin):
    @provides(scope="session")
    def vault(self) -> HostCredentials:
        return Vault()


class SessionWorkspace(Plugin):
    @provides(scope="session")
    def workspace(self) -> SessionEnvironment:
        raise AssertionError


@pytest.mark.parametrize(
    ("plugin", "service"), [(SessionVault, "HostCredentials"), (SessionWorkspace, "SessionEnvironment")]
)
def test_a_session_scoped_provider_of_what_the_plugin_reads_is_refused(plugin, service):
    with pytest.raises(ConfigError, match=service):
        Agent.define([Models(storage="memory"), plugin()])
