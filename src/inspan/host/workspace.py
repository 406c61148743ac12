"""The plugin that lets an agent work in its folder."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from inspan.core import Definition, Plugin, SessionEnvironment, Tool, ToolError, provides, tool
from inspan.home import inspan_home
from inspan.host import children
from inspan.host.files import Files
from inspan.models import KeyVariable

ToolName = Literal["shell", "read", "write", "edit", "search"]


class Workspace(Plugin):
    only: Sequence[ToolName] = ("shell", "read", "write", "edit", "search")
    ask: bool = False  # Whether `shell`, `write` and `edit` need the `Approver`'s yes.
    timeout: Annotated[float, Meta(gt=0)] = 120  # Seconds for a command or a search.
    max_output: Annotated[int, Meta(ge=200)] = 30_000  # Bytes of a result.
    pass_env: Sequence[str] = ()  # Variables that commands get although they look like secrets.

    def check(self, definition: Definition) -> Iterator[str]:
        if not definition.environment.workspace.is_dir():
            yield f"the workspace {definition.environment.workspace} is not a folder"

    @provides
    def tools(self, environment: SessionEnvironment, keys: list[KeyVariable]) -> list[Tool]:
        from shutil import which

        root, env = environment.workspace, children.without_secrets(environment.env, keys, self.pass_env)
        files = Files(root, inspan_home(environment.env).resolve(), self.max_output)
        interpreter = which("bash") or which("sh") or "sh"

        async def run(*argv: str) -> tuple[int, str]:
            code, output = await children.run(argv, root, env, self.timeout, self.max_output)
            if code is None:
                raise ToolError(f"{output}\n[timed out after {self.timeout:g} s, and was stopped]".lstrip())
            return code, output

        async def shell(command: str) -> str:
            """Run a shell command in the workspace. Nothing carries over, and background jobs end with it."""
            code, output = await run(interpreter, "-c", command)
            return f"{output.rstrip()}\n[exit code {code}]".lstrip("\n") if code else output or "[no output]"

        async def search(query: str = "", path: str = ".", glob: str = "") -> str:
            """Find lines in the workspace's files, skipping hidden and Git-ignored ones.

            Args:
                query: A Python regular expression. Leave it out to list the files instead.
                path: The folder or file to search.
                glob: Only files that match this, such as *.py.
            """
            # In a process of its own, since nothing can stop a regular expression that runs away.
            script = str(Path(__file__).with_name("search.py"))
            start = str(files.resolve(path).relative_to(root))
            code, output = await run(sys.executable, "-I", "-S", script, query, start, glob, str(files.home))
            if code:
                raise ToolError(output.strip())
            return output or "[nothing found]"

        tools = [
            tool(shell, sequential=True, needs_approval=self.ask),
            tool(files.read, repeatable=True),
            tool(files.write, sequential=True, repeatable=True, needs_approval=self.ask),
            tool(files.edit, sequential=True, needs_approval=self.ask),
            tool(search, repeatable=True),
        ]
        return [each for each in tools if each.name in self.only]
