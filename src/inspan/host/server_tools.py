"""What an MCP server lists, as the tools that a model is offered."""

import re
from base64 import b64decode
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import anyio
import mcp_types as types
import msgspec
from mcp import Client
from mcp.shared.exceptions import MCPError
from msgspec import Struct

from inspan.core import ChangingTools, Media, Tool, ToolError, ToolResult
from inspan.errors import nearest
from inspan.packages.names import MAX_NAME, suffix

_RESOURCES_SECONDS = 3

ServerRequest = Callable[[Client], Awaitable[ToolResult]]
_Action = Callable[[dict[str, Any], Client], Awaitable[ToolResult]]


class ToolChoice(Struct, frozen=True):
    only: Sequence[str] | None = None
    without: Sequence[str] = ()
    ask: bool = False
    needs_approval: bool | Sequence[str] | Callable[..., Any] = False


class ToolOffer:
    def __init__(
        self, server: str, choice: ToolChoice, send: Callable[[ServerRequest], Awaitable[ToolResult]]
    ) -> None:
        self._server, self._choice, self._send = server, choice, send
        self._listed: list[str] = []
        self.tools = ChangingTools()

    async def refresh(self, client: Client) -> dict[str, str]:
        """Returns each offered tool's name at the server."""
        listed: dict[str, tuple[types.Tool, _Action]] = {
            each.name: (each, partial(_call, each.name)) for each in await _list_tools(client)
        }
        if await _has_resources(client):
            for each, action in _RESOURCE_TOOLS:
                listed.setdefault(each.name, (each, action))
        self._listed = list(listed)
        offered = {self._full_name(name): name for name in listed if self._is_chosen(name)}
        self.tools.clear()
        self.tools.update({full: self._tool(full, *listed[name]) for full, name in offered.items()})
        return offered

    def misspelled(self) -> list[str]:
        """A slip in one of these names would offer a tool, or run it unasked."""
        choice = self._choice
        options = {
            "tools": choice.only,
            "without_tools": choice.without,
            "needs_approval": choice.needs_approval,
        }
        return [
            f"{self._server}: {option}: the server has no tool {name!r} ({nearest(name, self._listed)})"
            for option, names in options.items()
            if isinstance(names, Sequence)
            for name in names
            if "*" not in name and not any(self._matches(each, [name]) for each in self._listed)
        ]

    def _full_name(self, name: str) -> str:
        return legal_name(f"mcp__{self._server}__{name}")

    def _matches(self, name: str, patterns: Sequence[str]) -> bool:
        full = self._full_name(name)
        return any(fnmatchcase(full if each.startswith("mcp__") else name, each) for each in patterns)

    def _is_chosen(self, name: str) -> bool:
        only = self._choice.only
        return (only is None or self._matches(name, only)) and not self._matches(name, self._choice.without)

    def _tool(self, name: str, listed: types.Tool, action: _Action) -> Tool:
        rule = self._choice.needs_approval
        needs_approval = self._matches(listed.name, rule) if isinstance(rule, Sequence) else rule
        return Tool(
            name=name,
            description=listed.description or "",
            parameters={"type": "object", "properties": {}} | listed.input_schema,
            run=lambda arguments: self._send(partial(action, arguments)),
            needs_approval=(self._choice.ask and _may_write(listed)) or needs_approval,
            # An agent and its subagents keep the tools that they began with.
            when=lambda _: name in self.tools,
        )


def legal_name(name: str) -> str:
    """What every provider accepts. A name that has to change gets a suffix, so that it stays distinct."""
    legal = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if legal == name and len(name) <= MAX_NAME:
        return name
    if len(legal) > (room := MAX_NAME - 7):  # The end, which is the tool's own name, says the most.
        legal = legal[: room // 2] + legal[room // 2 - room :]
    return f"{legal}_{suffix(name)}"


def _may_write(tool: types.Tool) -> bool:
    hints = tool.annotations or types.ToolAnnotations()
    return not hints.read_only_hint  # MCP's default is a tool that writes, and destroys.


async def _list_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor = None
    while True:
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError:
            if client.server_capabilities.tools is None:
                return tools
            raise
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools


async def _call(name: str, arguments: dict[str, Any], client: Client) -> ToolResult:
    result = await client.call_tool(name, arguments)
    return _shown(result.content, result.structured_content, bool(result.is_error))


async def _has_resources(client: Client) -> bool:
    """Many servers declare the capability and have none."""
    if client.server_capabilities.resources is None:
        return False
    with anyio.move_on_after(_RESOURCES_SECONDS):
        with suppress(MCPError, ValueError):
            if (await client.list_resources()).resources:
                return True
        return bool(await _templates(client))
    return True  # A long list must not cost the server its start.


async def _templates(client: Client) -> list[types.ResourceTemplate]:
    try:
        return (await client.list_resource_templates()).resource_templates
    except (MCPError, ValueError):  # A server with resources need not know the method.
        return []


async def _list_resources(arguments: dict[str, Any], client: Client) -> ToolResult:
    page = await client.list_resources(cursor=arguments.get("cursor") or None)
    lines = [f"{each.uri}: {each.description or each.name}" for each in page.resources]
    if page.next_cursor:
        lines.append(f"There are more, at the cursor {page.next_cursor}")
    else:
        lines += (
            f"{each.uri_template}: {each.description or each.name}" for each in await _templates(client)
        )
    return ToolResult("", "", "\n".join(lines))


async def _read_resource(arguments: dict[str, Any], client: Client) -> ToolResult:
    if not isinstance(uri := arguments.get("uri"), str):
        raise ToolError("`uri` must be a string")
    return _shown((await client.read_resource(uri)).contents)


def _reading_tool(name: str, description: str, parameter: str, *, required: bool) -> types.Tool:
    schema = {"properties": {parameter: {"type": "string"}}, "required": [parameter] if required else []}
    hints = types.ToolAnnotations(read_only_hint=True)
    return types.Tool(name=name, description=description, input_schema=schema, annotations=hints)


_RESOURCE_TOOLS: list[tuple[types.Tool, _Action]] = [
    (
        _reading_tool(
            "list_resources", "List this server's resources and URI templates.", "cursor", required=False
        ),
        _list_resources,
    ),
    (
        _reading_tool("read_resource", "Read one of this server's resources.", "uri", required=True),
        _read_resource,
    ),
]


def _shown(blocks: Sequence[Any], structured: object = None, is_error: bool = False) -> ToolResult:
    texts, images = [], []
    for block in blocks:
        part = block.resource if isinstance(block, types.EmbeddedResource) else block
        if isinstance(part, types.TextContent | types.TextResourceContents):
            texts.append(part.text)
        elif isinstance(part, types.ResourceLink):
            texts.append(f"[{part.name}]({part.uri})")
        elif (kind := part.mime_type or "binary").startswith("image/"):
            data = part.blob if isinstance(part, types.BlobResourceContents) else part.data
            try:
                images.append(Media(b64decode(data), kind))
            except ValueError:  # The call has had its effect, so the rest of its result must arrive.
                texts.append(f"[{kind} content, which is not valid base64]")
        else:
            texts.append(f"[{kind} content, which cannot be shown]")
    if not texts and structured is not None:
        texts.append(msgspec.json.encode(structured).decode())
    return ToolResult("", "", "\n".join(texts), tuple(images), is_error)
