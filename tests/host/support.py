import os
import shutil
import sys
import time
from pathlib import Path

from inspan import Agent, Packages, Workspace
from inspan.testing import ScriptedModel, call
from tests.world import SCHEMA, write

SERVER = Path(__file__).with_name("server.py")


def agent_in(folder, model, packages=None, workspace=None, **options):
    plugins = [model.plugin, packages or Packages(), workspace or Workspace()]
    return Agent.define(plugins, workspace=folder, **options)


async def play(folder, *calls, prompt="go", **options):
    """One turn in which the model makes each call. Returns the model, and each call's result."""
    model = ScriptedModel(*calls, then="done")
    async with agent_in(folder, model, **options) as agent:
        result = await agent.turn(prompt)
    return model, [each for step in result.steps for each in step.results]


def shell(command):
    return call("shell", command=command)


def sent(request):
    """All that the model could read."""
    return "\n".join([request.system, repr(request.tools), *(each.text for each in request.messages)])


def plugin(folder, files):
    write(folder, {"plugin.json": {"$schema": SCHEMA, "name": folder.name}, **files})
    return folder


def hook(command, event="PreToolUse", **fields):
    return {"hooks": {event: [{**fields, "hooks": [{"type": "command", "command": command}]}]}}


def stdio(*args, **fields):
    """The entry of a server that runs `server.py`, which the plugin must hold."""
    return {
        "type": "stdio",
        "command": "./python",
        "args": ["-S", "${PLUGIN_ROOT}/server.py", *args],
        **fields,
    }


def with_servers(**servers):
    return {
        "mcp.json": {"mcpServers": servers},
        "server.py": SERVER.read_bytes(),
        "python": f'#!/bin/sh\nexec "{sys.executable}" "$@"\n',
    }


def ends(pid):
    """Whether a process is gone, or a zombie, within a few seconds."""
    for _ in range(100):
        state = os.popen(f"{shutil.which('ps')} -o stat= -p {int(pid)}").read().strip()
        if not state or state.startswith("Z"):
            return True
        time.sleep(0.05)
    return False
