"""Makes an MCP server ready for any harness to start or reach. Secrets stay references."""

import re
from typing import Any

from msgspec import Struct, json
from msgspec.structs import asdict, replace

from inspan.harnesses.base.artifacts import Generated
from inspan.harnesses.base.harness import ReadyExtra
from inspan.harnesses.base.servers import Launch, RemoteServer
from inspan.harnesses.base.target import Target
from inspan.packages.model import Grants, Server
from inspan.packages.tree import File
from inspan.packages.variables import PROJECT_DIR, PROJECT_NAME, PROVIDED, Template, Variable, parse


def prepare(
    server: Server, name: str, plugin: str, target: Target, grants: Grants | None = None
) -> Launch | RemoteServer:
    settings: dict[str, Any] = {
        setting: _remote_text(server, value) if isinstance(value, str) else value
        for setting, value in asdict(server.settings).items()
        if value is not None
    }
    settings |= settings.pop("one_vendors")
    if server.transport == "stdio":
        return replace(_launch(server, name, plugin, target, grants), settings=settings)
    launcher = None
    if line := server.settings.headers_helper:
        from shlex import join

        helper = replace(server, transport="stdio", expands_env=False, cwd="${PLUGIN_ROOT}")
        launch = _launch(replace(helper, command="/bin/sh", args=("-c", line)), name, plugin, target, grants)
        settings["headers_helper"], launcher = join([launch.command, *launch.args]), launch.launcher
    headers = {header: _remote_text(server, value) for header, value in server.headers.items()}
    return RemoteServer(
        server.transport == "sse", _remote_text(server, server.url), headers, settings, launcher
    )


def behind_launcher(part: ReadyExtra, plugin: str, target: Target) -> ReadyExtra:
    """A language server that names a plugin's folders. Only its script has their full paths."""
    config, name = dict(part.config), f"{plugin}.{part.source.name}.lsp"
    words = {key: config.pop(key) for key in ("command", "args", "env") if key in config}
    server = Server(name=name, file=part.source.file, transport="stdio", cwd=".", expands_env=True, **words)
    launch = _launch(server, name, plugin, target, None)
    state = json.encode(target.absolute(target.state))[1:-1]
    rest = json.decode(json.encode(config).replace(state, target.state.encode()))
    shared = {"command": launch.command, "args": launch.args, **rest}
    launcher = launch.launcher and replace(launch.launcher, component=part.component)
    return replace(part, shared=shared, launcher=launcher)


def _remote_text(server: Server, text: str) -> Template:
    """No harness reads a reference inside a default, so there only text is unescaped."""

    def plain(default: str) -> str:
        return "".join(
            part if isinstance(part, str) else f"${{{part.name}}}" for part in parse(server, default)
        )

    return [
        Variable(part.name, plain(part.default)) if isinstance(part, Variable) and part.default else part
        for part in parse(server, text)
    ]


def _launch(server: Server, name: str, plugin: str, target: Target, grants: Grants | None) -> Launch:
    words = " ".join((server.command, *server.args))
    if not grants and server.cwd is None and not server.env and not re.search("[${~]", words):
        return Launch(server.command, list(server.args))
    from shlex import quote

    path = f"{target.state}/servers/{name}"
    script, variables = launcher_script(server, _folders(plugin, target), grants)
    if target.user:
        line = f"exec /bin/sh {quote(target.absolute(path))}"
    else:
        # It finds the project from any folder below, and has no `$`, which some harnesses would expand.
        missing = f"echo '{path} is missing: run inspan install' >&2; exit 1"
        line = f"until [ -O {path} ]; do [ . -ef .. ] && {{ {missing}; }}; cd ..; done; exec /bin/sh {path}"
    command, *args = _through_git(line) if target.for_windows else ["sh", "-c", line]
    return Launch(command, args, variables, Generated(path=path, file=File(script.encode(), executable=True)))


def _through_git(line: str) -> list[str]:
    """Windows has no `sh` on its PATH, but Git runs an alias in its own, on every system.

    A Git folder that is none keeps Git from moving to the repository's root, which may be above the project.
    """
    alias = f"alias.serve=!unset GIT_DIR GIT_PREFIX GIT_CONFIG_PARAMETERS; {line}"
    return ["git", "--git-dir=inspan.toml/none", "-c", alias, "serve"]


class ServerFolders(Struct, frozen=True):
    """Each as words for a shell."""

    root: str
    data: str
    project: str
    state: str
    python: str


def _folders(plugin: str, target: Target) -> ServerFolders:
    from shlex import quote

    start = '"$PWD"/' if target.vendored else ""  # A project's launcher is started at its root.
    return ServerFolders(
        root=start + quote(target.absolute(target.plugin_root(plugin))),
        data=start + quote(target.plugin_data(plugin)),
        project='"$PWD"' if target.user or target.vendored else quote(target.root),
        state=start + quote(target.absolute(target.state)),
        python="python3" if target.vendored else quote(target.python),
    )


def launcher_script(server: Server, folders: ServerFolders, grants: Grants | None) -> tuple[str, list[str]]:
    """A script that gives the server its folders, its environment and its working directory.

    With it come the names of the user's variables that it reads.
    """
    from shlex import quote

    variables: dict[str, None] = {}

    def word(text: str) -> str:
        parts = parse(server, text)
        return "".join(quote(part) if isinstance(part, str) else expand(part) for part in parts) or "''"

    def expand(variable: Variable) -> str:
        if variable.name == PROJECT_NAME:
            return f'"${{{PROJECT_DIR}##*/}}"'
        if variable.name not in PROVIDED:
            variables[variable.name] = None
        if not variable.default:
            return f'"${{{variable.name}}}"'
        default = "".join(
            '"' + re.sub(r'([$`"\\])', r"\\\1", part) + '"' if isinstance(part, str) else expand(part)
            for part in parse(server, variable.default)
        )
        return f'"${{{variable.name}:-{default}}}"'

    # Everything is expanded before any of it is set, so that one value cannot refer to another.
    settings = [f"{quote(f'{key}=')}{word(text)}" for key, text in server.env.items() if key not in PROVIDED]
    # `env` would take a program with `=` in its path for one more setting.
    program = ['/bin/sh -c \'exec "$0" "$@"\'', *map(word, (server.command, *server.args))]
    lines = [
        "#!/bin/sh",
        "# Generated by inspan, which replaces it on update.",
        f"export PLUGIN_ROOT={folders.root}",
        f"export PLUGIN_DATA={folders.data}",
        'export CLAUDE_PLUGIN_ROOT="$PLUGIN_ROOT" CLAUDE_PLUGIN_DATA="$PLUGIN_DATA"',
        f"export CLAUDE_PROJECT_DIR={folders.project}",
        'command -p mkdir -p "$PLUGIN_DATA" || exit',
    ]
    start = []
    if server.cwd is not None:
        if server.cwd.startswith("${PLUGIN_DATA}/"):
            start.append(f"command -p mkdir -p {word(server.cwd)}")
        start.append(f"CDPATH= cd -- {word(server.cwd)} || exit")
    start.append(" ".join(["exec /usr/bin/env --", *settings, *program]))
    if grants:
        from inspan.planning.confinement import confined_line, store_variables

        start = [confined_line("\n".join(start), grants, variables, folders.python, folders.state)]
        # The sandbox must know where the stores are in order to hide them.
        variables |= dict.fromkeys([*grants.env, *(name for name, _ in store_variables())])
    return "\n".join(lines + start) + "\n", list(variables)
