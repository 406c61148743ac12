"""An agent behind a web page: it has the project's plugins, and each user has threads of their own.

    pip install '.[ag-ui]' fastapi uvicorn
    TOKENS=ada=open-sesame python examples/web_service.py 8080
    curl -N localhost:8080/agent/ -H 'Authorization: Bearer open-sesame' --json \\
      '{"threadId": "t1", "runId": "r1", "messages": [{"id": "m1", "role": "user", "content": "Hello"}]}'
"""

import os
import sys
from secrets import compare_digest

import uvicorn
from choose_model import choose_model
from fastapi import FastAPI, Request

import inspan
from inspan import Agent, Packages, SqliteSessions

TOKENS = dict(pair.split("=", 1) for pair in os.environ.get("TOKENS", "").split(",") if pair)

model = choose_model(then=lambda request: f"This conversation has {len(request.messages)} messages.")
packages = Packages(scopes=["project"])  # Not those that this machine's user has installed for themselves.
agent = Agent.define([model, packages, SqliteSessions(path="chats.db")], system="Be brief.")


def signed_in(scope) -> str | None:
    """In a real service, this asks your own login."""
    given = Request(scope).headers.get("Authorization", "").removeprefix("Bearer ").encode()
    return next((user for user, token in TOKENS.items() if compare_digest(given, token.encode())), None)


app = FastAPI()
app.mount("/agent", inspan.serve.ag_ui(agent, user=signed_in))

if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8080)
