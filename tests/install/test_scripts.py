"""A skill's scripts, run by real interpreters from each folder that a harness shows its model."""

import json
import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from inspan.harnesses.registry import survey
from inspan.install import checkout
from tests.harnesses.samples import vendor
from tests.lacking import WINDOWS, needs_links, needs_node, needs_sh
from tests.world import commit, document, snapshot, write

PYTHON = {
    "resolved.py": "import sys, pathlib\nsys.path += [str(pathlib.Path(__file__).resolve().parents[3])]",
    "typed.py": "import sys, pathlib\nsys.path += [str(pathlib.Path(__file__).parent.parent.parent.parent)]",
    "joined.py": '"""Doc."""\nfrom __future__ import annotations\nimport os, sys\n'
    'sys.path.append(os.path.abspath(os.path.join(os.path.dirname(__file__), "..", "..", "..")))',
    "searching.py": "import sys, pathlib\n"
    'sys.path += [str(up) for up in pathlib.Path(__file__).parents if (up / "shared").is_dir()]',
    "helped.py": "import sys, typed",
}
SHELL = {
    "logical.sh": '#!/bin/sh\ncat "$(cd "$(dirname "$0")/../../.." && pwd)/shared/word"; echo " $1"',
    "stepwise.sh": '#!/usr/bin/env bash\nHERE="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"\n'
    'cat "$(dirname "$(dirname "$HERE")")/other/word"; echo " $1"',
    "sourcing": '#!/usr/bin/env bash\n. "${0%/*}/library.sh"; echo "$WORD $1"',
}
NODE = {
    "required.js": 'const word = require("../../../shared/word.cjs");\n'
    "if (require.main === module) console.log(word, process.argv[2])",
    "module.mjs": 'import word from "../../../shared/word.cjs"; import { fileURLToPath } from "url";\n'
    "if (process.argv[1] === fileURLToPath(import.meta.url)) console.log(word, process.argv[2])",
}
ENDING = '\nfrom shared.words import WORD\nif __name__ == "__main__": print(WORD, sys.argv[1])\n'
KIT = vendor(
    "kit",
    {
        "skills/work/SKILL.md": document("work", "Read ../../shared/word and ../other/word."),
        **{f"skills/work/scripts/{name}": text + ENDING for name, text in PYTHON.items()},
        **{f"skills/work/scripts/{name}": text for name, text in (SHELL | NODE).items()},
        "skills/work/scripts/library.sh": 'WORD=$(cd "${BASH_SOURCE%/*}/../../.." && cat shared/word)',
        "skills/other/SKILL.md": document("other"),
        "skills/other/word": "FOUND",
        "shared/word": "FOUND",
        "shared/word.cjs": 'module.exports = "FOUND"',
        "shared/words.py": 'WORD = "FOUND"',
    },
)
WITHOUT_NODE = {path: text for path, text in KIT.items() if not path.endswith("js")}


def output(cwd, *command):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    return (done.stdout + done.stderr).strip()


def check_scripts(root, names):
    for folder in (".agents", ".claude"):
        for name in names:
            program = {"py": [sys.executable, "-B"], "js": ["node"]}.get(name[-2:], [])
            script = f"{folder}/skills/work/scripts/{name}"
            assert output(root, *program, script, "a  b") == "FOUND a  b", script


@pytest.mark.parametrize("plugin", [WITHOUT_NODE, pytest.param(KIT, marks=needs_node)], ids=["plain", "node"])
@pytest.mark.parametrize("way", ["project", "user", "no links", "gemini"])
def test_a_script_reaches_shared_code_however_it_computes_the_path(world, monkeypatch, plugin, way):
    if way == "no links":
        monkeypatch.setattr(checkout, "survey", lambda *args, **kw: replace(survey(*args, **kw), links=False))
    root = world.home if way == "user" else world.project
    write(root, {"package.json": {"type": "module"}})
    world.offer(kit=plugin)
    before = snapshot(world.project)
    scope = ["--global"] if way == "user" else []
    world.add("kit@m", "--prefix", *scope)
    world.add("kit@m", "--no-prefix", *scope, harness="claude,gemini" if way == "gemini" else "claude")
    check_scripts(root, [*PYTHON, *(() if WINDOWS else SHELL), *(NODE if plugin is KIT else ())])
    world.run("status", *scope)
    world.run("remove", "kit", *scope)
    assert snapshot(world.project) == before


def test_the_paths_in_a_linked_skills_text_lead_to_the_files(world):
    world.offer(kit=KIT)
    world.add("kit@m")
    _, shared, _, sibling = world.read(".agents/skills/work/SKILL.md").splitlines()[-1].rstrip(".").split()
    for folder in (".agents", ".claude"):
        for path in (shared, sibling):
            assert (world.project / folder / "skills/work" / path).read_text() == "FOUND"


def test_a_script_that_stays_in_its_skill_is_delivered_as_written(world):
    files = {
        "scripts/near.py": 'from pathlib import Path\nprint(Path(__file__).parent.parent / "data")\n',
        "assets/start.sh": 'cd "$(dirname "$0")/../../.."\n',
    }
    skill = {f"skills/work/{path}": text for path, text in files.items()}
    world.offer(kit=vendor("kit", {"skills/work/SKILL.md": document("work"), **skill}))
    world.add("kit@m")
    assert {path: world.read(f".agents/skills/work/{path}") for path in files} == files


@needs_sh
def test_a_script_that_climbs_to_the_project_finds_it(world):
    script = '#!/bin/sh\ncd "$(dirname "$0")/../../../.." && pwd -P\n'
    files = {"skills/work/SKILL.md": document("work"), "skills/work/scripts/top.sh": script}
    world.offer(kit=vendor("kit", files))
    world.add("kit@m")
    assert output(world.project, ".claude/skills/work/scripts/top.sh") == str(world.project)


@needs_node
@pytest.mark.parametrize("more", [{}, {"run.ts": "#!/usr/bin/env node\n"}], ids=["javascript", "typescript"])
def test_a_commonjs_guard_denies_in_a_project_of_modules(world, more):
    handler = {"type": "command", "command": "node ${CLAUDE_PLUGIN_ROOT}/guard.js"}
    files = {
        "hooks/hooks.json": {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [handler]}]}},
        "guard.js": 'require("fs").writeSync(2, "REFUSED"); process.exit(2)',
    }
    write(world.project, {"package.json": {"type": "module"}})
    world.offer(kit=vendor("kit", files | more))
    world.add("kit@m", harness="claude")
    settings = world.project / ".claude/settings.json"
    command = json.loads(settings.read_text())["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    call = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "ls"}}
    payload = json.dumps(call | {"cwd": str(world.project)})
    done = subprocess.run(
        command, shell=True, cwd=world.project, input=payload, capture_output=True, text=True
    )
    assert "REFUSED" in done.stdout + done.stderr
    assert done.returncode == 2 or "deny" in done.stdout


@pytest.mark.parametrize("more", [{}, {"run.ts": "#!/usr/bin/env node\n"}], ids=["javascript", "typescript"])
def test_no_test_of_a_plugin_lies_where_a_test_runner_looks(world, more):
    tests = ["tests/a.test.js", "src/__tests__/b.ts", "skills/work/scripts/c.spec.mjs"]
    files = {"skills/work/SKILL.md": document("work", "See c.spec.mjs."), **dict.fromkeys(tests, "fail()")}
    world.offer(kit=vendor("kit", files | more))
    world.add("kit@m")
    # Links are followed, as Vitest does.
    walk = os.walk(world.project, followlinks=True)
    seen = {name for folder, _, names in walk if "node_modules" not in folder for name in names}
    assert "SKILL.md" in seen
    assert not [path for path in tests if path.rpartition("/")[2] in seen]


@needs_links
def test_a_plugin_of_text_has_each_skill_on_disk_once(world):
    files = {"skills/work/SKILL.md": document("work"), "skills/work/more.md": "More."}
    world.offer(kit=vendor("kit", files | {"notes.md": "Notes."}))
    world.add("kit@m")
    assert output(world.project, "find", ".", "-name", "more.md") == "./.agents/skills/work/more.md"
    assert world.read(".inspan/plugins/kit/skills/work/more.md") == "More."


@pytest.mark.parametrize(
    ("body", "has_folder"),
    [("Work.", False), ("Read ../../agents/a.md.", True), ("See ${CLAUDE_PLUGIN_ROOT}.", True)],
)
def test_a_plugin_that_is_all_delivered_has_a_folder_only_if_a_text_leads_there(world, body, has_folder):
    files = {"skills/work/SKILL.md": document("work", body), "agents/a.md": document("a")}
    world.offer(kit=vendor("kit", files))
    world.add("kit@m")
    assert world.has(".inspan/plugins/kit/agents/a.md") is has_folder
    world.run("status")


@needs_node
@pytest.mark.parametrize("edited", [False, True])
def test_a_checkout_of_the_first_release_loses_nothing(world, first_release, edited):
    world.publish(kit=KIT, text=vendor("text", {"skills/read/SKILL.md": document("read")}))
    commit(write(world.project, {"mine": "Mine."}))
    before = snapshot(world.project)
    first_release.run("market", "add", world.market, cwd=world.project)
    first_release.run("add", "*@m", "--harness", "claude,codex", "--trust", cwd=world.project)
    mine = {".agents/skills/kit-work/notes.md": "Mine.", ".inspan/plugins/text/skills/read/SKILL.md": "Mine."}
    write(world.project, mine if edited else {})
    world.run("install")
    assert "Read " in world.read(".claude/skills/kit-work/SKILL.md")
    if edited:
        assert {path: world.read(path) for path in mine} == mine
        world.run("install", "--force")
        assert [*world.project.glob(".inspan/backups/*/.agents/skills/kit-work/notes.md")]
    assert output(world.project, "node", ".claude/skills/kit-work/scripts/module.mjs", "it") == "FOUND it"
    world.run("status")
    world.run("remove", "--all")
    assert edited or snapshot(world.project) == before


def test_a_plugin_whose_scripts_stay_in_their_skill_is_written_once(world):
    files = {"skills/work/SKILL.md": document("work"), "skills/work/scripts/own.py": "print('FOUND')"}
    world.offer(kit=vendor("kit", files | {"README.md": "For people."}))
    world.add("kit@m")
    assert output(world.project, sys.executable, ".agents/skills/work/scripts/own.py") == "FOUND"
    assert not (world.project / ".inspan/plugins").exists()
