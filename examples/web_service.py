"""A streaming web service: one shared agent with the project's plugins, and a session for each conversation.

python examples/web_service.py 8080
curl -N localhost:8080/chat/ada -d 'Hello'

It listens on loopback, and has no login: in a real service, derive the session from the signed-in user.
"""

import sys
from contextlib import suppress

import msgspec
from aiohttp import web
from choose_model import choose_model

from inspan import Agent, ModelError, Packages, SqliteSessions

model = choose_model(then=lambda request: f"This conversation has {len(request.messages)} messages.")
packages = Packages(scopes=["project"])  # Not those that this machine's user has installed for themselves.
agent = Agent.define([model, packages, SqliteSessions(path="chats.db")], system="Be brief.")


async def chat(request: web.Request) -> web.StreamResponse:
    if not (prompt := await request.text()).strip():
        raise web.HTTPBadRequest(text="Send the prompt as the body.")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    # A client that leaves ends the block, which cancels its turn. A failure is told by `turn.ended`.
    with suppress(ConnectionResetError, ModelError):
        async with agent.stream(prompt, session=request.match_info["session"]) as events:
            async for event in events:
                if event.type in ("text.delta", "text.withdrawn", "turn.ended"):
                    await response.write(b"data: " + msgspec.json.encode(event) + b"\n\n")
    return response


async def keep_agent_active(app: web.Application):
    async with agent:
        yield


app = web.Application()
app.cleanup_ctx.append(keep_agent_active)
app.router.add_post("/chat/{session}", chat)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8080)
