"""Agent Plugins 1.0.0 and Agent Skills, as far as they concern loading."""

import pytest

from inspan.errors import InspanError
from inspan.packages.manifest import MCP_SCHEMA, PLUGIN_SCHEMA
from inspan.packages.read import read_package
from inspan.packages.scan import read_tree
from tests.packages.build import STANDARD, mcp, names, page, read, skill, skipped
from tests.world import write

GOOD = {"type": "stdio", "command": "serve"}


def manifest(**fields):
    return {"plugin.json": {**STANDARD["plugin.json"], **fields}}


def remote(url="https://example.com/mcp", **fields):
    return {"type": "streamable-http", "url": url, **fields}


def test_a_full_package_loads_without_a_note():
    metadata = {"version": "not semver", "homepage": "no url", "license": "mine", "author": {"email": "x"}}
    package = read(manifest(description="Flows.", keywords=["a"], **metadata) | skill("review") | mcp(a=GOOD))
    assert (package.standard, package.version, package.description) == (True, "not semver", "Flows.")
    assert names(package.components) == ["review", "a"]
    assert package.notes == ()


@pytest.mark.parametrize("name", ["a", "acme.tools", "lint3r", "a-b", "a" * 64])
def test_legal_names(name):
    assert read(manifest(name=name)).standard


@pytest.mark.parametrize(
    "name", ["", "Up", "-a", "a.", "a--b", "a..b", "a_b", "a b", "a\n", "é", "a" * 65, 7, None]
)
def test_an_illegal_name_rejects_the_plugin(name):
    with pytest.raises(InspanError, match=r"plugin\.json:3: `name`"):
        read(manifest(name=name) | skill("review"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{\n"name": "flow",\n}', "plugin.json:3: it is not valid JSON"),
        ("", "the file is empty"),
        ("{\n// why\n}", "json:2: .* it has a comment"),
        ("[]", "JSON object"),
        ("[" * 100_000, "nested too deeply"),
        (" " * 2**20 + "{}", "limit of 1 MB"),
        ({"$schema": PLUGIN_SCHEMA}, "`name` is required"),
        ({"$schema": PLUGIN_SCHEMA.replace("1.0.0", "2.0.0"), "name": "flow"}, "2.0.0"),
        *(
            (manifest(**{field: value})["plugin.json"], field)
            for field, value in [
                ("version", 1),
                ("description", None),
                ("keywords", "a"),
                ("keywords", [1]),
                ("author", "me"),
                ("author", {"name": 1}),
                ("author", {"team": "x"}),
                ("repository", {"url": "x"}),
            ]
        ),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_manifest_rejects_the_plugin(content, cause):
    with pytest.raises(InspanError, match=cause):
        read({"plugin.json": content} | skill("review"))


def test_unknown_fields_are_reported_and_mean_nothing():
    package = read(manifest(skills="./other", mcpServers={"a": GOOD}) | {"other/x/SKILL.md": page("x")})
    assert package.components == ()
    assert [(note.line, note.error) for note in package.notes if note.kind == "manifest"] == [
        (4, True),
        (5, True),
    ]


def test_extensions_are_never_fatal_and_never_validated():
    package = read(manifest(extensions=[]) | skill("review"))
    assert names(package.skills) == ["review"] and "must be an object" in package.notes[0].reason
    package = read(manifest(extensions={"com.example.a": {"skills": 7}}) | {"org.example.b/hooks.json": "{"})
    assert skipped(package).keys() == {"com.example.a", "org.example.b"}
    assert not any(note.error for note in package.notes)


def test_no_other_manifest_overrides_the_root():
    other = {".claude-plugin/plugin.json": {"description": "other", "mcpServers": {"a": GOOD}}}
    package = read(manifest(description="root") | other | {".mcp.json": {"b": GOOD}})
    assert (package.description, package.servers) == ("root", ())
    assert ".mcp.json" in skipped(package)


def test_missing_locations_are_no_error():
    [note] = read(STANDARD).notes
    assert "empty" in note.reason and not note.error


def test_a_location_of_the_wrong_kind_costs_only_its_type():
    package = read(STANDARD | {"skills": "text"} | mcp(a=GOOD))
    assert names(package.components) == ["a"] and "folder" in skipped(package)["skills"]
    package = read(STANDARD | {"mcp.json/inner": "text"} | skill("review"))
    assert names(package.components) == ["review"] and "file" in skipped(package)["mcp.json"]


def test_only_immediate_children_with_the_exact_file_name_are_skills():
    strays = {"skills/group/deep/SKILL.md": page("deep"), "skills/low/skill.md": page("low")}
    package = read(STANDARD | skill("review") | strays | {"SKILL.md": page("root"), "skills/none/a.txt": ""})
    assert names(package.skills) == ["review"]
    assert skipped(package).keys() == {"deep", "low", "flow", "none"}


@pytest.mark.parametrize(
    "content",
    [
        "---\nname: bad\n",
        "---\nname: [bad\n---\nx",
        "---\n- a\n---\nx",
        b"\xff\xfe-",
        "",
        page("bad", "invoke: no\n"),
    ],
)
def test_a_bad_skill_is_skipped_and_named(content):
    package = read(STANDARD | skill("review") | {"skills/bad/SKILL.md": content})
    assert names(package.skills) == ["review"]
    assert [(note.name, note.skipped, note.error) for note in package.notes] == [("bad", True, True)]


@pytest.mark.parametrize(
    ("fields", "flaw", "line"),
    [
        ("description: d", "`name` is required", 1),
        ("name: x", "no `description`", 1),
        ("description: d\nname: other", "folder", 3),
        ("name: X\ndescription: d", "lowercase", 2),
        ("name: x--y\ndescription: d", "hyphens", 2),
        (f"name: x\ndescription: {'d' * 1025}", "1,024", 3),
        (f"name: x\ndescription: d\ncompatibility: {'d' * 501}", "500", 4),
        ("name: x\ndescription: d\nmetadata: [a]", "metadata", 4),
        ("name: x\ndescription: d\nallowed-tools: [Read]", "allowed-tools", 4),
        ("name: x\ndescription: Use when: y", "YAML", 3),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_recoverable_skill_is_read_with_a_warning(fields, flaw, line):
    package = read(STANDARD | {"skills/x/SKILL.md": f"---\n{fields}\n---\nBody.\n"})
    assert len(package.skills) == 1
    [note] = [note for note in package.notes if flaw in note.reason]
    assert (note.line, note.error, note.skipped, note.quiet) == (line, True, False, False)


@pytest.mark.parametrize(
    "content",
    [
        "{",
        [],
        {"$schema": MCP_SCHEMA},
        {"$schema": MCP_SCHEMA, "mcpServers": []},
        {"$schema": MCP_SCHEMA, "mcpServers": {"a": GOOD}, "more": 1},
        {"$schema": MCP_SCHEMA.replace("1.0.0", "1.1.0"), "mcpServers": {"a": GOOD}},
        {"a": GOOD},
    ],
)
def test_a_bad_mcp_file_disables_only_mcp(content):
    package = read(STANDARD | skill("review") | {"mcp.json": content})
    assert names(package.components) == ["review"] and "mcp.json" in skipped(package)


def test_schema_and_type_may_be_missing_but_do_not_conform():
    package = read(
        STANDARD | {"mcp.json": {"mcpServers": {"a": {"command": "x"}, "b": {"url": "https://x.test"}}}}
    )
    assert [server.transport for server in package.servers] == ["stdio", "streamable-http"]
    assert [(note.error, note.skipped) for note in package.notes] == [(True, False)] * 3


@pytest.mark.parametrize(
    "server",
    [
        "text",
        {"type": "stdio"},
        {"type": "http", "url": "https://example.com"},
        {"type": ["stdio"], "command": "x"},
        *(
            GOOD | {"command": command}
            for command in ["", "a b", "bin/x", "/bin/sh", "../x", "./../x", "${PLUGIN_ROOT}/x"]
        ),
        *(
            GOOD | {"cwd": cwd}
            for cwd in ["data", ".", "/tmp", "./a/../..", "${PLUGIN_DATA}/..", "${PLUGIN_ROOT}x"]
        ),
        *(GOOD | {"env": env} for env in [{"PLUGIN_ROOT": "x"}, {"PLUGIN_DATA": "x"}, {"A": 1}]),
        GOOD | {"args": "x"},
        GOOD | {"url": "https://example.com"},
        GOOD | {"timeout": 1},
        remote(command="x"),
        *map(
            remote, ["/mcp", "ftp://x.test", "http://example.com", "http://localhost.test", "http://10.0.0.1"]
        ),
        *map(remote, ["https://u:p@x.test", "https://x.test/#a", "https://x.test:port", "${URL}"]),
        *(remote(headers=headers) for headers in [{"A": "1", "a": "2"}, {"a b": "1"}, {"A": "1\r\nB: 2"}]),
    ],
    ids=str,
)
def test_a_bad_server_costs_only_itself(server):
    package = read(STANDARD | mcp(good=GOOD, bad=server))
    assert names(package.servers) == ["good"]
    assert [(note.name, note.line, note.error) for note in package.notes] == [("bad", 8, True)]


@pytest.mark.parametrize(
    "url", ["http://localhost:1/x", "http://127.9.0.1", "http://[::1]:1", "https://x.test?a=1"]
)
@pytest.mark.parametrize("transport", ["streamable-http", "sse"])
def test_remote_servers_keep_their_transport_and_literal_text(url, transport):
    [server] = read(STANDARD | mcp(a=remote(url, type=transport, headers={"A": "${TOKEN}"}))).servers
    assert (server.transport, server.url, server.headers) == (transport, url, {"A": "${TOKEN}"})
    assert not server.expands_env


@pytest.mark.parametrize(
    ("fields", "command", "cwd"),
    [
        ({}, "serve", "${PLUGIN_ROOT}"),
        ({"command": "./bin/my server", "cwd": "./"}, "${PLUGIN_ROOT}/bin/my server", "${PLUGIN_ROOT}"),
        ({"cwd": "./a/../b"}, "serve", "${PLUGIN_ROOT}/b"),
        ({"cwd": "${PLUGIN_DATA}"}, "serve", "${PLUGIN_DATA}"),
        ({"cwd": "${PLUGIN_DATA}/a"}, "serve", "${PLUGIN_DATA}/a"),
    ],
)
def test_command_and_cwd_are_anchored_and_arguments_are_opaque(fields, command, cwd):
    args = ("../x", "./plugin.json", "${CLAUDE_PLUGIN_ROOT}", "${HOME}")
    [server] = read(STANDARD | mcp(a=GOOD | fields | {"args": args})).servers
    assert (server.command, server.cwd, server.args) == (command, cwd, args)


@pytest.mark.parametrize(
    ("link", "target", "left"),
    [
        ("skills", "skills", ["a", "b", "c"]),
        ("mcp.json", "mcp.json", []),
        ("skills/x/SKILL.md", "skills/x/SKILL.md", ["a", "b", "c"]),
        ("bin", "skills", ["c"]),
        ("notes.md", "mcp.json", ["a", "b", "c"]),
    ],
)
def test_a_link_that_leaves_costs_the_least_that_it_can(tmp_path, link, target, left):
    servers = mcp(a=GOOD | {"command": "./bin/serve"}, b=GOOD | {"cwd": "./bin"}, c=GOOD)
    outside = write(tmp_path / "outside", skill("x") | servers)
    root = write(tmp_path / "plugin", STANDARD | ({} if link == "mcp.json" else servers))
    (root / link).parent.mkdir(parents=True, exist_ok=True)
    (root / link).symlink_to(outside / target)
    package = read_package("flow", read_tree(root))
    assert names(package.components) == left
    assert any(note.file == link and "leaves the plugin" in note.reason for note in package.notes)


def test_a_manifest_that_leaves_rejects_the_plugin(tmp_path):
    root = write(tmp_path / "plugin", skill("x"))
    (root / "plugin.json").symlink_to(write(tmp_path, STANDARD) / "plugin.json")
    with pytest.raises(InspanError, match="leaves the plugin"):
        read_package("flow", read_tree(root))
