import asyncio
import json
import re
import socket
import subprocess
import sys

import pytest

from inspan import LoadedPackages, Packages
from inspan.testing import ScriptedModel, call
from tests.host.support import agent_in, ends, play, plugin, stdio, with_servers
from tests.world import document, write


def packages(world, files=None, **options):
    return Packages(directories=[plugin(world.root / "p", files or with_servers(s=stdio()))], **options)


async def test_a_server_gets_its_folders_and_no_keys_and_leaves_nothing_running(world, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    monkeypatch.setenv("GATEWAY", "sk-secret")
    entry = stdio(
        "${PLUGIN_DATA}/x", "${HOME} $(id)", env={"OWN": "${PLUGIN_ROOT}"}, cwd="${PLUGIN_DATA}/work"
    )
    given = packages(world, with_servers(s=entry))
    model, [result] = await play(world.project, call("mcp__p-s__facts"), packages=given)
    facts = json.loads(result.text)
    data = facts["env"]["PLUGIN_DATA"]
    assert data.startswith(f"{world.home}/.inspan/data/")
    assert facts["env"]["OWN"] == facts["env"]["PLUGIN_ROOT"] == str(world.root / "p")
    assert facts["argv"][1:] == [f"{data}/x", "${HOME} $(id)"]
    assert facts["cwd"] == f"{data}/work"
    assert "sk-secret" not in result.text
    assert all(map(ends, facts["pids"]))
    assert "Ask for facts first." in model.requests[0].system


async def test_names_are_legal_and_distinct_and_results_keep_images_and_errors(world):
    def call_all(request):
        return [call(each.name) for each in request.tools if re.search("picture|fail|a_b|long", each.name)]

    model, results = await play(world.project, call_all, packages=packages(world))
    assert all(re.fullmatch(r"[\w-]{1,64}", each.name) for each in model.requests[0].tools)
    picture, failed, *echoes = results
    assert picture.media[0].data.startswith(b"\x89PNG")
    assert failed.is_error
    assert [each.text for each in echoes] == ["a.b", "a_b", "long" * 30]


async def test_servers_that_fail_or_hang_are_reported_and_the_rest_go_on(world):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/mcp"
        files = with_servers(
            absent={"type": "stdio", "command": "no-such-program"},
            crash=stdio("crash"),
            hang=stdio("hang"),
            http={"type": "streamable-http", "url": url},
            sse={"type": "sse", "url": url},
            good=stdio(),
        )
        model = ScriptedModel(call("mcp__p-good__a_b"), "done")
        async with agent_in(world.project, model, packages(world, files, start_timeout=5)) as agent:
            assert (await agent.turn("go")).steps[0].results[0].text == "a_b"
            absent, crash, hang, http, sse = agent.get(LoadedPackages).problems
    assert "no-such-program" in absent
    assert "no database" in crash
    assert "did not answer in 5 s" in hang
    assert "p-http did not start" in http
    assert "p-sse did not start" in sse
    assert ends(next(world.home.rglob("hung")).read_text())


async def test_a_server_of_the_protocol_without_a_handshake(world):
    given = packages(world, with_servers(s=stdio("modern")))
    _, [result] = await play(world.project, call("mcp__p-s__a_b"), packages=given)
    assert result.text == "a_b"


async def test_a_server_that_dies_is_started_again_and_a_hung_call_ends(world):
    calls = [call(f"mcp__p-s__{name}") for name in ("die", "a_b", "hang")]
    _, (died, again, hung) = await play(world.project, *calls, packages=packages(world, call_timeout=1))
    assert died.is_error
    assert again.text == "a_b"
    assert "did not answer in 1 s" in hung.text


async def test_a_cancelled_start_leaves_nothing_running(world):
    start = asyncio.create_task(play(world.project, packages=packages(world, with_servers(s=stdio("hang")))))
    while not (pid := "".join(path.read_text() for path in world.home.rglob("hung"))):
        await asyncio.sleep(0.02)
    start.cancel()
    assert (await asyncio.wait([start], timeout=15))[0]
    assert ends(pid)


def test_children_end_when_the_agent_is_killed(world):
    folder = plugin(world.root / "p", with_servers(s=stdio()))
    program = f"""
from inspan import Agent, Packages, Workspace
from inspan.testing import ScriptedModel, call
def last(request):
    print(request.messages[-1].text, flush=True)
    return call("shell", command="sleep 0.3; echo $$ > pid; kill -9 $PPID; sleep 600")
model = ScriptedModel(call("mcp__p-s__facts"), last)
Agent.define([model.plugin, Packages(directories=[{str(folder)!r}]), Workspace()]).turn_sync("go")
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=world.project, stdout=subprocess.PIPE)
    assert done.returncode == -9
    assert all(map(ends, [*json.loads(done.stdout)["pids"], world.read("pid")]))


async def test_a_subagent_gets_only_the_server_tools_that_it_names(world):
    files = with_servers(s=stdio()) | {"agents/a.md": document("a", extra="tools: mcp__s__picture\n")}
    model, _ = await play(
        world.project, call("agent", name="p-a", prompt="x"), packages=packages(world, files)
    )
    assert [each.name for each in model.requests[1].tools] == ["mcp__p-s__picture"]


@pytest.fixture
async def remote():
    """The official server, on both HTTP transports."""
    import uvicorn
    from mcp.server.mcpserver import Context, MCPServer

    served = MCPServer("remote", log_level="ERROR")

    @served.tool()
    def header(context: Context) -> str:
        return context.request_context.request.headers["x-team"]

    streamable, sse = served.streamable_http_app(), served.sse_app()

    async def app(scope, *channels):
        await (sse if scope.get("path", "/mcp") != "/mcp" else streamable)(scope, *channels)

    server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None, timeout_graceful_shutdown=1))
    serving = asyncio.create_task(server.serve())
    while not server.started:
        await asyncio.sleep(0.01)
    yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    server.should_exit = True
    await serving


async def test_http_and_sse_with_headers_that_only_a_vendors_layout_expands(
    world, remote, monkeypatch, caplog
):
    monkeypatch.setenv("TEAM", "docs")
    headers = {"X-Team": "${TEAM}"}
    servers = {
        "h": {"type": "streamable-http", "url": f"{remote}/mcp", "headers": headers},
        "s": {"type": "sse", "url": f"{remote}/sse", "headers": headers},
    }
    unset = {"type": "http", "url": f"{remote}/mcp", "headers": {"X-Team": "${NO_SUCH_TEAM}"}}
    write(world.root / "v", {".mcp.json": {"mcpServers": servers | {"unset": unset}}})
    folders = [plugin(world.root / "p", {"mcp.json": {"mcpServers": servers}}), world.root / "v"]
    calls = [call(f"mcp__{name}__header") for name in ("p-h", "p-s", "v-h", "v-s")]
    _, results = await play(world.project, calls, packages=Packages(directories=folders))
    assert [each.text for each in results] == ["${TEAM}", "${TEAM}", "docs", "docs"]
    assert "needs the environment variable NO_SUCH_TEAM" in caplog.text
