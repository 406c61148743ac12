import json
import re
from pathlib import Path

import pytest

from inspan.errors import InspanError
from inspan.install.policy import rules
from inspan.install.policy.candidates import of_source
from inspan.install.policy.patterns import matches, parse_pattern
from inspan.install.project.scope import Scope
from tests.policy.support import loaded
from tests.world import commit, document, full_plugin, git, plain_plugin, snapshot, write


def set_policy(world, text=None, folder=None, **keys):
    path = (folder or world.home / ".inspan") / "policy.toml"
    write(
        path.parent,
        {path.name: text or "".join(f"{key} = {json.dumps(each)}\n" for key, each in keys.items())},
    )
    return str(path)


def refused(world, file, rule, *command, cwd=None):
    before = snapshot(cwd or world.project)
    ran = world.run(*command, code=1, cwd=cwd)
    assert file in ran.err and rule in ran.err, ran.text
    assert snapshot(cwd or world.project) == before
    return ran.err


def fetched(world):
    return [*(world.home / ".inspan").glob("cache/git/*")]


@pytest.fixture
def elsewhere(world):
    """A repository that is one plugin, and that the marketplace lists as `far`."""
    commit(write(world.root / "far", plain_plugin("far")))
    world.remote = [{"name": "far", "source": {"source": "url", "url": (world.root / "far").as_uri()}}]
    world.offer(remote=world.remote, a=plain_plugin("a"), b=full_plugin("b"))
    return world.root / "far"


SAME = [
    "acme/tools",
    "ACME/Tools.git",
    "acme/tools#v1",
    "https://github.com/acme/tools/",
    "git+https://token@GitHub.com:443/acme//tools.git",
    "https://github.com./%61cme/tools",
    "git@github.com:acme/tools.git",
    "ssh://git@github.com:22/acme/tools",
]
OTHERS = [
    "acme-evil/tools",
    "evil/acme",
    "https://github.com/acme/../evil/tools",
    "https://github.com/acme/tools/%2e%2e/%2E%2E/evil/tools",
    "https://github.com/acme/tools/%252e%252e/evil",
    "git@github.com:acme/tools/../../evil/tools",
    "https://github.com.evil.test/acme/tools",
    "https://github.com@evil.test/acme/tools",
    "https://evil.test/github.com/acme/tools",
    "https://evil.test/x.com/acme/tools",
    "ssh://evil.test%2F@github.com/acme/tools",
    "https://github.com:8443/acme/tools",
]


@pytest.mark.parametrize(
    "text",
    [
        "acme/*",
        "Acme/tools",
        "github.com/acme",
        "*.com/acme/*",
        "https://github.com/acme/tools.git",
        "git@github.com:acme/*",
    ],
)
def test_a_pattern_matches_each_spelling_and_no_lookalike(text, tmp_path):
    pattern = parse_pattern(text, tmp_path)
    assert [each for each in SAME + OTHERS if matches(pattern, of_source(each, tmp_path))] == SAME


def test_a_file_url_is_a_pattern_for_its_folder(tmp_path):
    pattern = parse_pattern((tmp_path / "a b").as_uri(), tmp_path)
    assert [name for name in ("a b", "c") if matches(pattern, of_source(f"./{name}", tmp_path))] == ["a b"]


def test_a_folder_is_where_it_really_is(world, elsewhere):
    (allowed := world.root / "allowed").mkdir()
    (allowed / "link").symlink_to(elsewhere)
    (world.root / "alias").symlink_to(allowed)
    file = set_policy(world, allow=[f"{world.root}/alias/*"])
    for source in (
        allowed / "link",
        allowed / "../far",
        f"{allowed.as_uri()}/%2e%2e/far",
        f"{elsewhere}#main",
    ):
        refused(world, file, "`allow`", "market", "add", source)
    assert not fetched(world)
    world.publish(allowed / "good", name="good", p=plain_plugin("p"))
    world.run("market", "add", "../allowed/good")
    world.add("p@good", "guard@inspan")


def test_add_is_refused_before_the_source_is_read(world, elsewhere):
    write(world.market, {"marketplace.json": "not JSON"})
    file = set_policy(world, allow=["acme/*"])
    for spec in ("a@m", "a", "*@m", elsewhere.as_uri()):
        refused(world, file, "`allow`", "add", spec, "--trust", "--force")
    refused(world, file, "`allow`", "add", "a@m", "--trust", "--global")
    assert not fetched(world)


def test_a_remote_entry_is_not_fetched(world, elsewhere):
    file = set_policy(world, allow=[str(world.market)])
    refused(world, file, "`allow`", "add", "far@m", "--trust")
    refused(world, file, "`allow`", "plugin", "inspect", "far@m")
    assert not fetched(world)
    world.add("a@m")


@pytest.mark.parametrize("rule", ["allow", "forbid", "forbid_kinds", "require"])
def test_a_lock_is_bound_whatever_is_cached(world, elsewhere, rule):
    world.add("far@m")
    commit(world.project)
    git(world.root, "clone", "-q", world.project, "clone")
    value = {"allow": str(world.market), "forbid": "f*", "forbid_kinds": "skill", "require": "guard"}[rule]
    file = set_policy(world, **{rule: [value]})
    for cwd in (world.project, world.root / "clone"):
        for command in (["install"], ["install", "--frozen"], ["update"]):
            refused(world, file, f"`{rule}`", *command, "--trust", cwd=cwd)
    with pytest.raises(InspanError, match=f"`{rule}` of {file}"):
        loaded(world)
    status = world.run("status", code=1).out
    assert "far@m" in status and file in status
    world.become("second")
    refused(
        world,
        set_policy(world, **{rule: [value]}),
        f"`{rule}`",
        "install",
        "--trust",
        cwd=world.root / "clone",
    )
    assert rule in ("forbid_kinds", "require") or not fetched(world)


@pytest.mark.parametrize("folder", ["project", "clone"])
def test_a_lock_cannot_claim_an_allowed_source_for_stored_bytes(world, elsewhere, folder):
    world.add("far@m")
    honest = world.read("inspan.lock").splitlines(keepends=True)
    write(world.project, {"inspan.lock": "".join(line for line in honest if not line.startswith("remote"))})
    commit(world.project)
    git(world.root, "clone", "-q", world.project, "clone")
    file = set_policy(world, allow=[str(world.market)])
    cwd = world.project if folder == "project" else world.root / "clone"
    refused(world, file, "`allow`", "install", "--trust", cwd=cwd)
    assert file in world.run("audit", "--trust", code=1, cwd=cwd).out


def test_a_lock_cannot_claim_an_allowed_repository_for_a_cached_commit(world, elsewhere):
    commit(write(world.root / "good", plain_plugin("good")))
    world.run("add", elsewhere.as_uri(), "--trust")
    for name in ("inspan.toml", "inspan.lock"):
        write(world.project, {name: world.read(name).replace(str(elsewhere), str(world.root / "good"))})
    set_policy(world, allow=[str(world.root / "good")])
    assert "has no commit" in world.run("install", "--trust", code=1).err


def test_what_is_delivered_from_an_allowed_source_stays_when_that_moves_on(world, elsewhere):
    world.add("a@m", "far@m")
    set_policy(world, allow=[str(world.market), str(elsewhere)])
    write(world.market / "plugins/a", {"more.md": "More."})
    elsewhere.rename(world.root / "gone")
    world.run("install")


def test_the_machines_policy_judges_a_tested_plugin_where_it_lies(world, elsewhere, monkeypatch):
    monkeypatch.setattr(rules, "MACHINE", world.root / "etc")
    set_policy(world, folder=rules.MACHINE, allow=[str(world.market)], require=["guard@inspan"])
    # The inspan that the lab starts must find that policy too.
    code = f"import inspan.install.policy.rules as r; r.MACHINE = r.Path({str(rules.MACHINE)!r})"
    monkeypatch.setenv("PYTHONPATH", str(write(world.root / "site", {"sitecustomize.py": code})))
    ran = world.run("plugin", "test", world.market / "plugins/a", "--harness", "inspan")
    assert "1 of 1 run matched" in ran.out


def test_a_plugin_is_not_run_by_plugin_test(world, elsewhere):
    folder = world.market / "plugins/b"
    refused(world, set_policy(world, allow=[]), "`allow`", "plugin", "test", folder, "--harness", "inspan")
    file = set_policy(world, forbid_kinds=["hook"])
    for subject in (folder, "b@m"):
        refused(world, file, "`forbid_kinds`", "plugin", "test", subject, "--trust", "--harness", "inspan")


@pytest.mark.parametrize("rule", ["allow", "forbid"])
def test_a_dependency_is_bound(world, elsewhere, rule):
    manifest = {".claude-plugin/plugin.json": {"name": "c", "dependencies": ["far"]}}
    world.publish(remote=world.remote, c=manifest)
    file = set_policy(world, **{rule: [str(world.market) if rule == "allow" else "far"]})
    refused(world, file, f"`{rule}`", "add", "c@m", "--trust")
    assert not fetched(world)


def test_an_address_is_not_asked_for_its_branches(world, monkeypatch):
    monkeypatch.setenv("PATH", "")  # With no Git to run, nothing can be called if the policy fails.
    write(world.project, {"inspan.toml": '[policy]\nallow = ["acme/*"]\n'})
    for address in ("evil/tools", "https://github.com/evil/tools/tree/main/skills/x"):
        refused(world, "inspan.toml", "github.com/evil/tools is not in `allow`", "add", address, "--trust")


def test_a_declared_server_is_bound_by_its_url_or_command(world):
    file = set_policy(world, allow=["https://mcp.example.test/*", "command:./serve *"])
    for server in (["https://other.example.test/mcp"], ["--", "sh", "./serve", "x"]):
        for place in ([], ["--local"], ["--global"]):
            refused(world, file, "`allow`", "mcp", "add", "--trust", *place, "s", *server)
    world.run("mcp", "add", "web", "https://mcp.example.test/mcp?x=1")
    world.run("mcp", "add", "own", "--", "./serve", "x")
    file = set_policy(world, forbid_kinds=["mcp"])
    refused(world, file, "`forbid_kinds`", "install", "--trust")
    with pytest.raises(InspanError, match="`forbid_kinds`"):
        loaded(world)
    world.run("mcp", "remove", "web")
    world.run("mcp", "remove", "own")
    refused(world, file, "`forbid_kinds`", "mcp", "add", "web", "https://mcp.example.test/mcp")


def test_import_is_bound(world, elsewhere):
    skill = {"source": elsewhere.as_uri(), "sourceType": "git", "skillPath": "skills/x/SKILL.md"}
    write(world.project, {"skills-lock.json": {"version": 1, "skills": {"x": skill}}})
    refused(world, set_policy(world, allow=[str(world.market)]), "`allow`", "import", "--trust")
    assert not fetched(world)
    refused(world, set_policy(world, forbid=["far"]), "`forbid`", "import", "--trust")

    (world.project / "skills-lock.json").unlink()
    write(world.project, {".mcp.json": {"mcpServers": {"db": {"command": "db"}}}, "CLAUDE.md": "Ours."})
    refused(world, set_policy(world, allow=[]), "`allow`", "import", "--trust")
    refused(world, set_policy(world, forbid_kinds=["mcp"]), "`forbid_kinds`", "import", "--trust")
    set_policy(world, allow=[str(world.project)])
    world.run("import", "--trust", "--harness", "codex")
    world.run("audit")
    set_policy(world, allow=[])
    world.run("import", "--undo")


def test_plugins_that_live_in_the_repository_can_be_removed_one_by_one(world):
    commit(world.project)
    world.market = world.project / "market"
    world.offer(a=plain_plugin("a"), b=plain_plugin("b"))
    world.add("a@m", "b@m")
    file = set_policy(world, allow=[])
    refused(world, file, "`allow`", "install", "--trust")
    with pytest.raises(InspanError, match="`allow`"):
        loaded(world)
    assert file in world.run("remove", "a").err
    world.run("remove", "b")


def test_a_personal_file_is_bound(world, elsewhere):
    file = set_policy(world, allow=[])
    refused(world, file, "`allow`", "add", "a@m", "--local", "--trust")
    local = f'[marketplaces]\nf = "{elsewhere.as_uri()}"\n[plugins]\nfar = "f"\n[policy]\nallow = ["*"]\n'
    write(world.project, {"inspan.local.toml": local})
    refused(world, file, "`allow`", "install", "--trust")
    assert not fetched(world)


def test_a_plugin_is_forbidden_by_name_market_or_source(world, elsewhere):
    for text in ("A", "a@m", f"a@{world.market}", f"*@{world.market}"):
        refused(world, set_policy(world, forbid=[text]), text, "add", "a@m", "--trust")
    set_policy(world, forbid=["a@other", "a@acme/*", "b"])
    world.add("a@m")


def test_a_kind_is_forbidden_in_frontmatter_too(world):
    hooks = "hooks:\n  Stop:\n    - hooks: [{type: command, command: 'true'}]\n"
    world.offer(b=full_plugin("b") | {"skills/h/SKILL.md": document("h", extra=hooks)})
    file = set_policy(world, forbid_kinds=["hook", "mcp"])
    said = refused(world, file, "`forbid_kinds`", "add", "b@m", "--trust")
    assert "skill:h" in refused(world, file, "hook", "add", "b@m", "--trust", "--exclude", "hook,mcp")
    world.add("b@m", "--exclude", said.partition("--exclude ")[2].partition("`")[0])
    assert not world.has(".mcp.json") and loaded(world) == ["b"]


def test_a_required_plugin_is_there_whole_and_stays(world, elsewhere):
    world.publish(guard=plain_plugin("guard"))
    file = set_policy(world, require=["guard@inspan"])
    for specs in (["a@m"], ["guard@m"], ["guard@inspan", "--exclude", "hook"]):
        refused(world, file, "`require`", "add", *specs, "--trust")
    world.add("guard@inspan", "a@m")
    refused(world, file, "`require`", "remove", "guard")
    world.add("guard@inspan", "--global")
    world.run("remove", "guard")
    assert loaded(world) == ["a", "guard"]
    with pytest.raises(InspanError, match="`require`"):
        loaded(world, scopes=["project"])


def test_every_policy_applies_and_a_project_only_tightens(world, elsewhere, monkeypatch):
    monkeypatch.setattr(rules, "MACHINE", world.root / "etc")
    machine = set_policy(world, folder=world.root / "etc", allow=[str(world.market)], sandbox=True)
    user = set_policy(world, allow=["*"], forbid=["b"], sandbox=False)
    write(world.project, {"inspan.toml": '[policy]\nallow = ["*"]\nforbid = ["a"]\nsandbox = false\n'})
    refused(world, machine, "`allow`", "add", "far@m", "--trust")
    refused(world, user, "`forbid`", "add", "b@m", "--trust")
    refused(world, "inspan.toml", "`forbid`", "add", "a@m", "--trust")
    world.add("guard@inspan")
    assert machine in rules.load_policy(Scope(world.project, world.home / ".inspan")).sandbox
    commit(world.project)
    inner = write(world.project / "inner", {"inspan.toml": "version = 2\n"})
    refused(world, f"{world.project}/inspan.toml", "`forbid`", "add", "a@m", "--trust", cwd=inner)


BROKEN = {
    "allow = [": "not valid TOML",
    "alow = []": "did you mean allow",
    "[policy]\nallow = []": "unknown key",
    'allow = "*"': "`allow`",
    'allow = ["acme"]': "no pattern",
    'forbid = ["acme/tools"]': "no plugin's name",
    'forbid_kinds = ["hooks"]': "did you mean hook",
    "version = 2": "upgrade",
    b"\xff": "UTF-8",
}


@pytest.mark.parametrize("text", BROKEN)
def test_a_policy_that_cannot_be_read_refuses_everything(world, text):
    refused(world, set_policy(world, text), BROKEN[text], "add", "guard@inspan", "--trust")


@pytest.mark.parametrize("make", [Path.mkdir, lambda path: path.symlink_to("gone")])
def test_so_does_one_that_is_no_file(world, make):
    (world.home / ".inspan").mkdir()
    make(path := world.home / ".inspan/policy.toml")
    refused(world, str(path), "cannot be read", "add", "guard@inspan", "--trust")
    with pytest.raises(InspanError, match="cannot be read"):
        loaded(world)


@pytest.mark.parametrize("text", ["alow = []", "allow = []"])
def test_removing_and_reading_stay_useful(world, elsewhere, text):
    world.add("a@m", "b@m", "far@m")
    commit(world.project)
    git(world.root, "clone", "-q", world.project, "clone")
    file = set_policy(world, text)
    refused(world, file, "", "market", "add", elsewhere)
    refused(world, file, "", "remove", "a", "--trust", cwd=world.root / "clone")  # It would deliver the rest.
    assert "b@m" in world.run("status", code=1).out
    assert "guard@inspan" in world.run("search", "guard").out
    assert file in world.run("remove", "a").err
    world.run("remove", "--all")
    assert not world.has("inspan.lock")


def test_a_named_folder_is_bound(world):
    folder = write(world.root / "b", full_plugin("b"))
    for keys in ({"allow": ["acme/*"]}, {"forbid": ["b"]}, {"forbid_kinds": ["mcp"]}, {"require": ["b@m"]}):
        rule = f"`{next(iter(keys))}` of {set_policy(world, **keys)}"
        with pytest.raises(InspanError, match=re.escape(rule)):
            loaded(world, directories=[folder])
    set_policy(world, allow=[str(world.root)], require=["a"])
    assert loaded(world, directories=[write(world.root / "a", plain_plugin("a"))]) == ["a"]
