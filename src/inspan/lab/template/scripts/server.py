"""An MCP server over stdio with one tool, on the standard library alone."""

import json
import sys

TOOL = {
    "name": "count_words",
    "description": "Count the words in a text.",
    "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
}
GREETING = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "words", "version": "0.1.0"},
}

for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" not in request:  # a notification gets no reply
        continue
    method, params = request.get("method"), request.get("params") or {}
    reply = {"jsonrpc": "2.0", "id": request["id"]}
    if method == "initialize":
        reply["result"] = GREETING
    elif method == "ping":
        reply["result"] = {}
    elif method == "tools/list":
        reply["result"] = {"tools": [TOOL]}
    elif method == "tools/call" and params.get("name") == TOOL["name"]:
        words = str((params.get("arguments") or {}).get("text", "")).split()
        reply["result"] = {"content": [{"type": "text", "text": str(len(words))}]}
    else:
        reply["error"] = {"code": -32601, "message": f"unknown method or tool: {method}"}
    print(json.dumps(reply), flush=True)
