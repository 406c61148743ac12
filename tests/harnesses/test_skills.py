import random
import tomllib

import pytest
import yaml

from inspan.harnesses.base import markup
from inspan.harnesses.base.artifacts import Item, Link
from inspan.planning.naming import NameClaim, Named, assign_names, record_of
from tests.harnesses.planning import ROOT, Planned, target
from tests.harnesses.samples import FLOW, markdown, standard, vendor

AWKWARD = [
    *"'\"\\\n\r\t:#-{}[]&*!|>%@` é😀\x00\x7f\x85\u2028\ufeff",
    "---",
    "'''",
    '"""',
    "no",
    "a",
    "1e3",
    "\n---\n",
]


def skill(body="Body.", name="x", **fields):
    return markdown(body, name=name, **{"description": "About it", **fields})


def test_any_text_comes_back_from_frontmatter_and_toml():
    chance = random.Random(1)
    for _ in range(1500):
        text = "".join(chance.choices(AWKWARD, k=chance.randint(0, 6)))
        _, head, body = markup.document({"a": text, "b": [text]}, b"body").decode().split("---")
        assert (yaml.safe_load(head), body) == ({"a": text, "b": [text]}, "\n\nbody")
        assert tomllib.loads(markup.toml({"a": text, "b": text.encode()}).decode()) == {"a": text, "b": text}


def test_a_user_only_skill_has_every_encoding_and_an_open_one_none():
    planned = Planned(FLOW)
    assert planned.document(".agents/skills/ship/SKILL.md")[0]["disable-model-invocation"] is True
    policy = yaml.safe_load(planned.files[".agents/skills/ship/agents/openai.yaml"])
    assert policy == {"policy": {"allow_implicit_invocation": False}}
    assert planned.keys["opencode.json", "permission", "skill", "ship"] == "deny"
    items = [each for each in planned.plan.artifacts if isinstance(each, Item)]
    assert [each.value for each in items if each.key == ("skills", "disabled")] == ["ship"]
    assert planned.document(".agents/skills/flow-review/SKILL.md")[0].keys() == {"name", "description"}
    assert not [each for each in planned.keys if "flow-review" in each]


def test_a_skills_own_codex_settings_survive_its_policy():
    files = {
        "skills/x/SKILL.md": skill(invoke={"model": False}),
        "skills/x/agents/openai.yaml": "interface: {name: X}\npolicy: {allow_implicit_invocation: true}",
    }
    settings = yaml.safe_load(Planned(standard("p", files)).files[".agents/skills/x/agents/openai.yaml"])
    assert settings == {"interface": {"name": "X"}, "policy": {"allow_implicit_invocation": False}}


def test_a_skill_for_nobody_is_no_gemini_command():
    planned = Planned(standard("p", {"skills/x/SKILL.md": skill(invoke={"model": False, "user": False})}))
    assert ".gemini/commands/x.toml" not in planned.files


def test_a_gemini_command_runs_and_includes_nothing():
    planned = Planned(vendor("p", {"commands/x.md": "!{rm x} @{secret} {{args}} !$ARGUMENTS"}))
    prompt = tomllib.loads(planned.files[".gemini/commands/x.toml"].decode())["prompt"]
    assert prompt == r"!\{rm x} @\{secret} {\{args}} ! {{args}}"


def test_frontmatter_is_what_every_harness_keeps():
    fields = {
        "description": "😀" * 600,
        "argument_hint": ["file"],
        "allowedTools": "Bash",
        "metadata": {"n": 1},
    }
    planned = Planned(vendor("p", {"skills/x/SKILL.md": skill(**fields)}))
    head, _ = planned.document(".agents/skills/x/SKILL.md")
    assert head.pop("description") == "😀" * 511 + "…"
    assert head == {"name": "x", "argument-hint": "[file]", "metadata": {"n": "1"}}


def test_a_nested_skill_file_is_not_a_second_skill():
    files = {"skills/x/SKILL.md": skill("See demo/SKILL.md"), "skills/x/demo/SKILL.md": skill(name="demo")}
    planned = Planned(standard("p", files))
    assert planned.document(".agents/skills/x/SKILL.md")[1] == "See demo/SKILL.nested.md"
    assert [path for path in planned.files if path.startswith(".agents/skills/x/demo")] == [
        ".agents/skills/x/demo/SKILL.nested.md"
    ]


def test_every_link_to_a_nested_skill_file_follows_it():
    files = {
        "skills/x/SKILL.md": skill("${CLAUDE_SKILL_DIR}/demo/SKILL.md"),
        "skills/x/demo/SKILL.md": skill(name="demo"),
        "skills/x/demo/notes.md": "[own](SKILL.md) [outer](../SKILL.md)",
        "skills/y/SKILL.md": skill("[it](../x/demo/SKILL.md), not SKILL.md", name="y"),
    }
    planned = Planned(standard("p", files))
    assert planned.document(".agents/skills/x/SKILL.md")[1].endswith("/x/demo/SKILL.nested.md")
    assert planned.document(".agents/skills/y/SKILL.md")[1] == "[it](../x/demo/SKILL.nested.md), not SKILL.md"
    assert planned.files[".agents/skills/x/demo/notes.md"] == b"[own](SKILL.nested.md) [outer](../SKILL.md)"


def test_claude_gets_a_link_or_else_a_copy():
    links = [each for each in Planned(FLOW).plan.artifacts if isinstance(each, Link)]
    assert (links[0].path, links[0].target) == (
        ".claude/skills/flow-review",
        "../../.agents/skills/flow-review",
    )
    copied = Planned(FLOW, target(links=False)).files
    assert copied[".claude/skills/flow-review/notes.md"] == b"REVIEWNOTES\n"


def test_the_built_in_harness_needs_only_the_tree():
    assert [each.path for each in Planned(FLOW, target([])).plan.artifacts] == [".inspan/plugins/flow"]


@pytest.mark.parametrize(
    ("written", "delivered"),
    [
        ("use p:y, or `p::y`.", "use y, or `y`."),
        ("/p:y but p:y", "/y-command but y"),
        ("ask other:helper", "ask helper"),
        ("p:nothing, absent:y, images/p:y, npm run p:y, up:y", None),
        ("[y](../y/SKILL.md#top) ../y/.", "[y](../y/SKILL.md#top) ../y/."),
        ("Read ../../docs/a.md.", "Read ../../../.inspan/plugins/p/docs/a.md."),
        ("import '../missing'; cd ../..; a/../y", None),
        ("${CLAUDE_PLUGIN_ROOT}/a $PLUGIN_ROOT", f"{ROOT}/.inspan/plugins/p/a {ROOT}/.inspan/plugins/p"),
        ("${CLAUDE_SKILL_DIR}/a", f"{ROOT}/.agents/skills/x/a"),
        ("${CLAUDE_SKILL_DIR}/../../docs/$n.md", f"{ROOT}/.inspan/plugins/p/docs/$n.md"),
        ('cd "${CLAUDE_SKILL_DIR}"/../.. && ls', f'cd "{ROOT}/.inspan/plugins/p" && ls'),
        ("In <this skill's folder>/../../docs.", f"In {ROOT}/.inspan/plugins/p/docs."),
        ("{baseDir}/../y/SKILL.md", f"{ROOT}/.agents/skills/y/SKILL.md"),
        ("<rootDir>/../../docs $SKILL_DIR/../absent $SKILL_DIR/../../../docs", None),
        ("$PLUGIN_ROOTS ${SKILL_DIR}", None),
        ("mcp__plugin_p_db__query", "mcp__db__query"),
    ],
)
def test_references_follow(written, delivered):
    files = {
        "skills/x/SKILL.md": skill(written),
        "skills/x/more.md": written,
        "skills/y/SKILL.md": skill(name="y"),
        "commands/y.md": "Go.",
        "docs/a.md": "A.",
        ".mcp.json": {"db": {"command": "db"}},
    }
    other = vendor("other", {"agents/helper.md": skill(name="helper")})
    planned = Planned(vendor("p", files), others=[other])
    assert planned.document(".agents/skills/x/SKILL.md")[1] == (delivered or written)
    assert planned.files[".agents/skills/x/more.md"].decode() == (delivered or written)


@pytest.mark.parametrize("way", ["run.sh", "../../tools/run.sh", "../y/run.sh"])
def test_a_command_is_allowed_as_the_page_spells_it_and_is_there(way):
    command = f"${{CLAUDE_SKILL_DIR}}/{way}"
    files = {
        "skills/x/SKILL.md": skill(command, **{"allowed-tools": f"Bash({command} *)"}),
        "skills/y/SKILL.md": skill(name="y"),
        **dict.fromkeys(("skills/x/run.sh", "skills/y/run.sh", "tools/run.sh"), "true"),
    }
    planned = Planned(vendor("p", files))
    fields, body = planned.document(".agents/skills/x/SKILL.md")
    assert fields["allowed-tools"] == f"Bash({body} *)"
    assert body.removeprefix(f"{ROOT}/") in planned.files


def test_a_way_up_from_a_skill_keeps_the_plugins_folder():
    files = {"skills/x/SKILL.md": skill("ROOT=$SKILL_DIR/../.."), "README.md": "Read me."}
    assert ".inspan/plugins/p/README.md" in Planned(vendor("p", files)).files


def test_a_plan_names_the_plugins_that_it_looked_for():
    planned = Planned(standard("p", {"skills/x/SKILL.md": skill("Ask absent:helper or p:x.")}))
    assert planned.plan.mentions == ["absent"]


def test_a_change_of_name_is_reported():
    delivery = Planned(standard("a", {"skills/init/SKILL.md": skill(name="init")})).delivery("skill", "init")
    assert delivery["claude"].notes == ["the name init is taken, so it is called a-init"]


def test_names_are_unique_and_once_recorded_hold_in_any_order():
    chance = random.Random(2)
    pool = ["a", "plan", "x" * 64]
    for _ in range(100):
        outlines = {
            f"p{number}": tuple(Named("agent", name, name) for name in chance.sample(pool, 2))
            for number in range(5)
        }
        names = assign_names(outlines)
        claims = {plugin: NameClaim(record=record_of(names.of(plugin))) for plugin in outlines}
        assert names == assign_names(dict(chance.sample(list(outlines.items()), 5)), claims)
        delivered = [named.delivered for plugin in outlines for named in names.of(plugin)]
        assert len(set(delivered)) == 10 and "plan" not in delivered and max(map(len, delivered)) <= 64


@pytest.mark.parametrize("path", ["agents", "agents/openai.yaml/note"])
def test_no_file_stands_in_the_way_of_the_policy(path):
    files = {"skills/x/SKILL.md": skill(invoke={"model": False}), f"skills/x/{path}": "A."}
    delivered = {each for each in Planned(standard("p", files)).files if each.startswith(".agents/")}
    assert delivered == {".agents/skills/x/SKILL.md", ".agents/skills/x/agents/openai.yaml"}


@pytest.mark.parametrize(
    ("written", "delivered"),
    [
        ("Run `/init`, /init or **/init** (/init).", "Run `/p-init`, /p-init or **/p-init** (/p-init)."),
        ("Use $init, then /grilling", "Use $p-init, then /grilling"),
        ("```bash\n/init now\nls /init $init\n```", "```bash\n/p-init now\nls /init $init\n```"),
        (
            'Skill(init), skill: "init", the `init` skill',
            'Skill(p-init), skill: "p-init", the `p-init` skill',
        ),
        ('subagent_type="plan", the **plan** agent', 'subagent_type="p-plan", the **p-plan** agent'),
        ("Ask `code-review`, a code-review agent", "Ask `p-code-review`, a p-code-review agent"),
        ("Use `deep-research` now", "Use `p-deep-research` now"),
        (
            "Agent: my_scout, and `my_scout`, not my_scout.py",
            "Agent: my-scout, and `my-scout`, not my_scout.py",
        ),
        ("=> skill: init - sets up", "=> skill: p-init - sets up"),
        ("The `deep-research` CLI, and the `deep-research` folder", None),
        ("Get `deep-research`, then run `deep-research start`", None),
        ("/p:web:test and /web:test", "/web-test and /web-test"),
        ("mcp__ide__open, mcp__ide, mcp__ideas__x", "mcp__p-ide__open, mcp__p-ide, mcp__ideas__x"),
        ("init a plan, `git init`, `init`, a code-review, the plan agent", None),
        ("a/init /init/b /init.d /initial ./init ~/init [a](/init) https://a.b/init `a`/init", None),
        ('GET /init, cd /init, get("/init"), the `/init` endpoint', None),
        ("init=1; echo $init", None),
    ],
)
def test_bare_references_follow_a_change_of_name(written, delivered):
    files = {
        "skills/x/SKILL.md": skill(written),
        **{f"skills/{name}/SKILL.md": skill(name=name) for name in ("init", "grilling", "deep-research")},
        **{f"agents/{name}.md": skill(name=name) for name in ("plan", "code-review", "my_scout")},
        "commands/web/test.md": "Test.",
        ".mcp.json": {"ide": {"command": "ide"}},
    }
    assert Planned(vendor("p", files)).document(".agents/skills/x/SKILL.md")[1] == (delivered or written)


@pytest.mark.parametrize(
    ("path", "text", "fields", "callable_"),
    [
        ("skills/x/SKILL.md", "Then run `/grilling`.", {}, True),
        ("agents/x.md", "Use p:grilling.", {}, True),
        ("commands/x.md", "Skill(grilling)", {}, True),
        ("skills/x/SKILL.md", "Some grilling, in docs/grilling.", {}, False),
        ("README.md", "Type /grilling.", {}, False),
        ("skills/x/SKILL.md", "Then run `/grilling`.", {"disable_model_invocation": True}, False),
    ],
)
def test_the_model_can_call_a_command_that_it_is_sent_to(path, text, fields, callable_):
    files = {
        "commands/grilling.md": markdown("Usage: /grilling", description="Asks", **fields),
        path: skill(text),
    }
    head, _ = Planned(vendor("p", files)).document(".agents/skills/grilling/SKILL.md")
    assert ("disable-model-invocation" not in head) == callable_


@pytest.mark.parametrize(
    "root", ["${CLAUDE_PLUGIN_ROOT}", "${CURSOR_PLUGIN_ROOT}", "${extensionPath}", "../.."]
)
def test_a_shared_page_that_the_model_is_sent_to_has_its_references_followed(root):
    text = "Run /p:init with ${CLAUDE_PLUGIN_ROOT}/run.sh, then read ../more.md."
    files = {
        "skills/init/SKILL.md": skill(f"Read {root}/prompts/judge.md.", name="init"),
        "prompts/judge.md": text,
        "more.md": "Use p:init.",
        "unread.md": text,
    }
    delivered = Planned(vendor("p", files)).files
    pages = [
        delivered[f".inspan/plugins/p/{name}.md"].decode() for name in ("prompts/judge", "more", "unread")
    ]
    assert pages == [
        f"Run /p-init with {ROOT}/.inspan/plugins/p/run.sh, then read ../more.md.",
        "Use p-init.",
        text,
    ]


def test_a_deeper_page_may_give_a_path_from_its_skills_folder():
    files = {
        "skills/x/SKILL.md": skill(),
        "skills/x/references/a.md": "See ../init/SKILL.md and web/SKILL.md.",
        "skills/x/web/SKILL.md": skill(),
        "skills/init/SKILL.md": skill(name="init"),
    }
    assert (
        Planned(vendor("p", files)).files[".agents/skills/x/references/a.md"]
        == b"See ../../p-init/SKILL.md and web/SKILL.nested.md."
    )


@pytest.mark.parametrize("path", [".gemini/commands/go.toml", ".cline/workflows/go.md"])
def test_a_command_that_is_kept_apart_says_where_its_paths_start(path):
    text = (
        Planned(vendor("p", {"commands/go.md": "Read ../GUIDE.md", "GUIDE.md": "Go."})).files[path].decode()
    )
    assert "../../../.inspan/plugins/p/GUIDE.md" in text and f"start from {ROOT}/.agents/skills/go." in text


@pytest.mark.parametrize(("kind", "path"), [("skill", "skills/stuck/SKILL.md"), ("agent", "agents/codex.md")])
def test_qwens_own_names_are_left_to_it(kind, path):
    name = "stuck" if kind == "skill" else "codex"
    assert Planned(vendor("p", {path: skill(name=name)})).delivery(kind, name)["qwen"].name == f"p-{name}"
