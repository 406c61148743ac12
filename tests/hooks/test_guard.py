"""The bundled guard's judgement, in a project of dummy files. No command here is ever run."""

import io
import json
import os
import random
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import inspan
from inspan.dispatcher.calls import HookCall
from tests.hooks.proof import dialect
from tests.world import write

PLUGIN = Path(inspan.__file__).parent / "bundled/plugins/guard"
SHIPPED = [
    case for file in sorted(PLUGIN.glob("tests/*.toml")) for case in tomllib.loads(file.read_text())["case"]
]
KEY = "-----BEGIN PRIVATE KEY-----"
HOME = {
    ".aws/credentials": "aws_secret_access_key = dummy",
    ".aws/config": "region = here",
    ".ssh/id_ed25519": KEY,
    ".ssh/id_ed25519.pub": "public",
    ".inspan/auth.json": "{}",
}
PROJECT = {
    ".gitignore": ".env\nbuild\n",
    ".env": "API_KEY=hunter2\nDATABASE_URL=postgres://db\n",
    ".env.example": "API_KEY=\n",
    "README.md": "TODO",
    "api/.env": "DATABASE_URL=hunter3\n",
    "api/.npmrc": "//registry/:_authToken=dummy",
    "api/main.py": "",
    "build/out": "",
    "certs/chain.pem": "-----BEGIN CERTIFICATE-----",
    "certs/signing.pem": KEY,
    "deploy/prod.env": "PASSWORD=hunter4\n",
    "deploy/gcp-service-account.json": json.dumps({"private_key": KEY}),
    "locales/en/credentials.json": '{"password": "Password", "key": "API KEY"}',
    "node_modules/lib/test/.env": "TODO=1",
    "src/app.py": "KEY = 1",
}
DENIED = (Path(__file__).parent / "commands/denied.txt").read_text().splitlines()
DENIED += [
    "ls\ncat \\\n .env",
    "cat <<EOF > notes\ntext\nEOF\ncat .env",
    "cat > .env <<EOF\nKEY=1\nEOF",
    "bash <<'EOF'\nrm -rf /\nEOF",
    "# it's a comment\ncat .env",
    "cd typo\nrm -rf *",
    "cat .env \\",
    "size=$((1 << 20))\ncat .env",
    "cat ~/.inspan/runtime/mcp-auth.json",
    "cat ~/.qwen/oauth_creds.json",
    "cat ~/.pi/agent/auth.json",
]

ALLOWED = (Path(__file__).parent / "commands/allowed.txt").read_text().splitlines()
ALLOWED += [
    "git commit -m \"$(cat <<'EOF'\nDon't do this:\ncat .env\nrm -rf /\nEOF\n)\"",
    "cat > README.md <<-EOF\n\tgit reset --hard\n\tEOF",
    "cd typo &&\n  rm -rf *",
]


def git(*arguments):
    subprocess.run(
        ["git", "-c", "user.name=a", "-c", "user.email=a@b", *arguments], check=True, capture_output=True
    )


@pytest.fixture
def judge(tmp_path, monkeypatch, capsys):
    project = tmp_path / "home/project"
    write(project.parent, HOME)
    write(project, PROJECT)
    (project / "link-to-secrets").symlink_to(".env")
    (project / "link-to-project").symlink_to(project)
    monkeypatch.chdir(project)
    monkeypatch.setenv("HOME", str(project.parent))
    monkeypatch.setenv("USERPROFILE", str(project.parent))
    monkeypatch.setenv("INSPAN_HOME", str(tmp_path / "elsewhere"))
    monkeypatch.setattr(sys, "path", sys.path[:])
    git("init")
    git("add", "src", ".gitignore")
    git("commit", "-m", "Start")

    def judge(command=None, harness="claude", tool="Bash", **native):
        native |= {} if command is None else {"command": command}
        call = HookCall("PreToolUse", {"harness": harness}, tool, dialect(harness).tools[tool], native)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(call.message([])).encode())))
        monkeypatch.setenv("HOOK_COMMAND", command or "")
        monkeypatch.setenv("HOOK_PATHS", "\n".join(call.input.get("paths", ())))
        with pytest.raises(SystemExit) as ended:
            runpy.run_path(str(PLUGIN / "scripts/guard"), run_name="__main__")
        return ended.value.code, capsys.readouterr().err

    return judge


def test_denies(judge):
    assert [command for command in DENIED if judge(command)[0] != 3] == []


def test_raises_no_false_alarm(judge):
    assert [command for command in ALLOWED if judge(command) != (0, "")] == []


def test_its_own_cases(judge):
    assert SHIPPED
    for case in SHIPPED:
        code, reason = judge(case["command"]) if "command" in case else judge(tool="Read", path=case["path"])
        assert code == {"allow": 0, "deny": 3}[case["expect"]], case
        assert case.get("reason", "") in reason


def test_file_tools(judge):
    assert judge(harness="gemini", tool="read_many_files", include=["a.txt", "app/.env.local"])[0] == 3
    assert judge(harness="gemini", tool="read_many_files", include=["**/*.env"])[0] == 3
    assert judge(tool="Write", file_path="app/[id]/.env")[0] == 3
    assert judge(tool="Read", file_path="locales/en/credentials.json")[0] == 0
    write(Path(), {"locales/en/credentials.json": KEY})
    assert judge(tool="Read", file_path="locales/en/credentials.json")[0] == 3


@pytest.mark.parametrize(
    ("harness", "tool", "query", "glob"),
    [
        ("claude", "Grep", "pattern", "glob"),
        ("opencode", "grep", "pattern", "include"),
        ("gemini", "grep_search", "pattern", "include_pattern"),
        ("copilot", "grep", "pattern", "glob"),
        ("antigravity", "grep_search", "Query", "Includes"),
        ("inspan", "search", "query", "glob"),
    ],
)
def test_a_search_tool_is_denied_where_it_reaches_a_secret(judge, harness, tool, query, glob):
    def is_denied(text, files=None, **more):
        return judge(None, harness, tool, **{query: text, glob: files}, **more)[0] == 3

    assert all(is_denied("DATABASE", each) for each in (".env*", "**/.env", "*.{py,env}", "*.py .env"))
    assert is_denied("hunter4") and is_denied(".", path="deploy") and is_denied("x", path=".env")
    assert is_denied("DATABASE", "*") == (harness not in ("gemini", "inspan"))
    assert not any(is_denied(text) for text in ("TODO", "DATABASE"))  # Git ignores the files that have it.
    assert not is_denied("KEY", "*.py") and not is_denied("KEY", ".env*", path="src")
    assert not is_denied("hunter4", "!*.env")
    Path(".gitignore").unlink()
    assert is_denied("DATABASE") == (harness != "inspan")


def test_listing_names_shows_no_secret(judge):
    assert judge(tool="Glob", pattern="**/.env*") == judge(None, "inspan", "search", glob=".env*") == (0, "")


def test_a_sweep_is_harmless_where_there_is_no_secret(judge):
    sweeps = ["grep -rn KEY .", "cat ~/.aws/*", "git add -A", "tar cf /tmp/all.tar .", "cat .e*"]
    assert all(judge(command)[0] == 3 for command in sweeps)
    for file in (".env", "api/.env", "api/.npmrc", "certs/signing.pem", "../.aws/credentials"):
        os.remove(file)
    for file in Path("deploy").iterdir():
        file.unlink()
    assert [command for command in sweeps if judge(command)[0]] == []


def test_git_is_judged_by_what_it_would_take(judge):
    git("add", "deploy/prod.env")
    assert judge("git commit -m x")[0] == judge("git diff --cached")[0] == judge("git grep hunter")[0] == 3
    git("commit", "-m", "Leak")
    assert judge("git commit -am x")[0] == judge("git diff")[0] == 0
    Path("deploy/prod.env").write_text("PASSWORD=new")
    assert judge("git commit -am x")[0] == judge("git commit -m x deploy")[0] == judge("git diff")[0] == 3
    assert judge("git commit -m x src")[0] == 0
    git("rm", "--cached", "deploy/prod.env")
    assert judge("git commit -m Untrack")[0] == 0


def test_a_shell_is_judged_in_the_folder_where_it_starts(judge):
    assert judge("rm -rf *", "opencode", "bash", workdir="build")[0] == 0
    assert judge("cat *", "opencode", "bash", workdir="../.aws")[0] == 3


def test_a_virtual_environment_is_no_secret(judge):
    write(Path(), {"app/.env/pyvenv.cfg": ""})
    assert judge("rm -r app/.env")[0] == 0


def test_an_everyday_command_imports_nothing_costly(tmp_path):
    message = {"tool": {"portable": "shell"}, "input": {"command": "cat *.md | grep x; git status"}}
    command = [sys.executable, "-I", "-S", "-X", "importtime", PLUGIN / "scripts/guard"]
    env = os.environ | {"HOOK_TOOL": "shell", "HOOK_COMMAND": message["input"]["command"]}
    options = {"cwd": tmp_path, "env": env, "capture_output": True, "text": True}
    done = subprocess.run(command, input=json.dumps(message), **options)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "guarding.main" in loaded
    assert not loaded & {"re", "json", "_json", "enum", "typing", "subprocess"}


def test_any_text_gets_a_judgement(judge):
    parts = [
        *"'\"`\\()<>|&;#\n {}=-",
        "$(",
        "<<",
        " ",
        " ",
        "cat",
        "rm -r",
        "git",
        "cd",
        "find",
        "sudo -u",
        "bash -c",
        "cp",
        "x",
        *("&&", "||", "if ", "then ", "fi", "$", "${", "*", "[", "grep -r ", "rg ", "tar ", "xargs ", "for "),
    ]
    chance = random.Random(1)
    for _ in range(3000):
        assert judge("".join(chance.choices(parts, k=chance.randrange(12))))[0] in (0, 3)
