"""inspan as users get it: installed outside the checkout, with only its declared dependencies."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[3]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=CHECKOUT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_bundled_guard_is_delivered_and_blocks(tmp_path, source):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    tools = tmp_path / "venv/bin"
    run(tools / "python", "-m", "pip", "install", "--quiet", source(tmp_path))
    project = tmp_path / "project"
    project.mkdir()
    there = {"cwd": project, "env": {"HOME": str(tmp_path / "home"), "PATH": os.defpath}}

    run(tools / "inspan", "guard@inspan", "--harness", "claude", "--trust", **there)
    assert (project / ".claude/skills/guard/SKILL.md").is_file()
    assert "PreToolUse" in (project / ".claude/settings.local.json").read_text()
    run(tools / "inspan", "status", **there)

    program = """if True:
        import asyncio
        from inspan import Agent, LanguageModel, Packages, Use, Workspace
        from inspan.testing import ScriptedModel, call

        async def main():
            model = ScriptedModel(call("shell", command="cat .env"), "Done.")
            async with Agent.define([Packages(), Workspace()], services=[Use[LanguageModel](model)]) as agent:
                await agent.turn("Go")
            print(model.requests[-1].messages[-1].text)

        asyncio.run(main())
    """
    assert "secret" in run(tools / "python", "-c", program, **there)
