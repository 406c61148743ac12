"""All that a package would run, be allowed or be sent: what a person approves before it is delivered."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

import msgspec

from inspan.packages import variables
from inspan.packages.documents import SKILL_FILE, tool_list
from inspan.packages.frontmatter import Markdown, parse
from inspan.packages.model import SANDBOX, Grants, Package, Privilege, Server, Skill
from inspan.packages.templates import injections
from inspan.packages.text import Flaw, decode, has

_INLINE_COMMAND = r"!(?<!\S!)`([^`]+)`"
_COMMAND_BLOCK = r"```!(.*?)(?:```|\Z)"
# Claude Code wants a space before the `!`. OpenCode does not, so it also runs what follows `println!`.
_STRAY_COMMAND = r"!(?<=\S!)`(?=([^`]+)`)"
_GEMINI_COMMANDS = r"!\{([^}]*)"
_FIELDS = {
    "hooks": "runs the hooks",
    "mcpServers": "starts the servers",
    "permissionMode": "sets permissions to",
}
_EXTRA_ACTIONS = {
    **dict.fromkeys(("lsp", "monitor", "workflow", "extension"), "runs"),
    "bin": "puts on PATH",
    "settings": "sets",
    "policy": "changes what asks for permission, by",
    "app": "switches on the ChatGPT app",
}


def privileges(package: Package) -> list[Privilege]:
    found = [
        Privilege("hook", hook.name, f"runs on {hook.event} ({hook.effect})", handler.command)
        for hook in package.hooks
        for handler in hook.handlers
    ]
    found += [
        Privilege("hook", hook.name, f"runs on {hook.event}", _vendor_command(handler))
        for hook in package.vendor_hooks
        for handler in hook.handlers
    ]
    for server in package.servers:
        found += (Privilege("mcp", server.name, *claim) for claim in _server_claims(server))
    for skill in package.skills:
        found += (Privilege("skill", skill.name, *claim) for claim in skill_claims(package, skill))
    for agent in package.agents:
        found += (Privilege("agent", agent.name, *claim) for claim in _field_claims(agent.frontmatter))
    for extra in package.extras:
        if action := _EXTRA_ACTIONS.get(extra.kind):
            found.append(Privilege(extra.kind, extra.name, action, _json(extra.config or extra.file)))
    if package.origins:  # These are approved one by one, so that editing a text asks nothing again.
        found = [_with_content(each, package) for each in found]
    if found and package.sandbox:
        found += _grants(package.name, package.sandbox)
    if found and package.chosen:  # They may have come with a clone, and decide what runs and where data goes.
        values = _json(package.chosen)
        found += (Privilege("option", key, "is", value) for key, value in package.chosen.items())
        found = [
            each if each.kind == SANDBOX else msgspec.structs.replace(each, given=each.given + values)
            for each in found
        ]
    return list(dict.fromkeys(found))


def embedded_kind(privilege: Privilege) -> str | None:
    """The kind of component that a skill's or agent's frontmatter holds, if this is for one."""
    return {_FIELDS["hooks"]: "hook", _FIELDS["mcpServers"]: "mcp"}.get(privilege.action)


def _grants(plugin: str, grants: Grants) -> Iterator[Privilege]:
    claims = [("confines its hooks and servers", "they read the project, and write their data folder")]
    claims += [("lets them use", "the network")] if grants.network else []
    claims += (("lets them read", path) for path in grants.read)
    claims += (("lets them write", path) for path in grants.write)
    claims += (("gives them the variable", name) for name in grants.env)
    return (Privilege(SANDBOX, plugin, action, detail, f"{action} {detail}") for action, detail in claims)


def skill_claims(package: Package, skill: Skill) -> list[tuple[str, str]]:
    """The action and the detail of all that a skill would run or be allowed."""
    return [claim for page in _pages(package, skill) for claim in _skill_claims(page, skill)]


def _json(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _vendor_command(handler: dict[str, Any]) -> str:
    """Just the command when that is all there is; anything more is shown whole."""
    rest = {
        key: value
        for key, value in handler.items()
        if key not in ("type", "timeout", "timeoutSec", "matcher")
    }
    return _json(next(iter(rest.values())) if rest.keys() in ({"command"}, {"bash"}) else rest)


def _server_claims(server: Server) -> Iterator[tuple[str, ...]]:
    if server.blocked:
        return
    if server.transport == "stdio":
        words = [*(f"{name}={value}" for name, value in server.env.items()), server.command, *server.args]
        yield "runs", " ".join(_shown(server, word) for word in words)
        return
    settings, host = server.settings, _host(server, server.url)
    sign_in = [value for value in msgspec.structs.astuple(settings) if isinstance(value, str)]
    sent = [
        text for text in (server.url, *server.headers.values(), *sign_in) if text != settings.headers_helper
    ]
    if names := dict.fromkeys(name for text in sent for name in variables.variables_in(server, text)):
        yield "sends", f"{', '.join(names)} to {host}"
    else:
        yield "connects to", host
    # An approval from before these fields were delivered does not cover them.
    for url in filter(None, (settings.metadata_url, settings.authorization_url, settings.token_url)):
        yield "signs in at", _host(server, url), url
    if provider := settings.one_vendors.get("authProviderType"):
        yield "signs in with", provider, provider
    if settings.headers_helper:
        yield "runs", settings.headers_helper, settings.headers_helper


def _shown(server: Server, text: str) -> str:
    """A word as a shell would take it: what is not in quotes is filled in."""
    shown = (
        shlex.quote(part)
        if isinstance(part, str)
        else f"${{{part.name}{f':-{_shown(server, part.default)}' if part.default else ''}}}"
        for part in variables.parse(server, text)
    )
    return "".join(shown) or "''"


def _host(server: Server, url: str) -> str:
    parts = variables.parse(server, url)
    url = "".join(part if isinstance(part, str) else f"${{{part.name}}}" for part in parts)
    host = re.split(r"[/?#\\]", url.partition("://")[2] or url)[0].rpartition("@")[2]
    defaults = [part for part in parts if not isinstance(part, str) and f"${{{part.name}}}" in host]
    return " or ".join([host, *(_host(server, part.default) for part in defaults if part.default)])


def _pages(package: Package, skill: Skill) -> Iterator[Markdown]:
    """The skill's own text, and each SKILL.md inside its folder, which several harnesses load as well."""
    yield Markdown(skill.frontmatter, skill.body)
    for path in package.tree.under(skill.folder) if skill.folder is not None else ():
        if path != skill.file and path.endswith(f"/{SKILL_FILE}"):
            data = package.tree.files[path].data
            try:
                yield parse(decode(data))
            except Flaw:
                yield Markdown({}, data.decode(errors="replace"))


def _skill_claims(page: Markdown, skill: Skill) -> Iterator[tuple[str, str]]:
    if has(page.body, "!`", by="!") or has(page.body, "```!", by="!"):
        for command in re.findall(_INLINE_COMMAND, page.body) + re.findall(_COMMAND_BLOCK, page.body, re.S):
            yield "runs", command.strip()
        for stray in re.findall(_STRAY_COMMAND, page.body):
            yield "has text that OpenCode takes for a command", stray.strip()
    if template := skill.template:
        spans = (span for span in injections(template) if template[span[0]] == "!")
        yield from (("runs", template[start + 2 : end - 1]) for start, end in spans)
    elif not skill.model_invocable and has(page.body, "!{", by="!"):
        yield from (("runs", command) for command in re.findall(_GEMINI_COMMANDS, page.body))
    if tools := tool_list(page.fields.get("allowed-tools")):
        yield "may use without asking", ", ".join(tools)
    yield from _field_claims(page.fields)


def _field_claims(fields: dict[str, Any]) -> Iterator[tuple[str, str]]:
    return ((action, _json(fields[field])) for field, action in _FIELDS.items() if fields.get(field))


def _with_content(privilege: Privilege, package: Package) -> Privilege:
    content = package.origins[f"{privilege.kind}:{privilege.name}"].content
    return msgspec.structs.replace(privilege, given=_json([privilege, content]))
