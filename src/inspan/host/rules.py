"""Rules that do not always apply: listed up front, and read with the `rule` tool."""

from collections.abc import Iterable

from inspan.core import Tool, ToolError, tool
from inspan.errors import nearest
from inspan.host.mounts import Mount
from inspan.planning.rules import listing


class Rules:
    def __init__(self, mounts: Iterable[Mount]) -> None:
        self.by_file = {
            f"{mount.package.name}/{rule.file}": (mount, rule)
            for mount in mounts
            for rule in mount.package.rules
            if rule.applies != "always"
        }

    def listing(self) -> str:
        sections = ["# Rules\nRead a rule's file with the `rule` tool."]
        for applies in ("to paths", "on request"):
            places = [(rule, file) for file, (_, rule) in self.by_file.items() if rule.applies == applies]
            if places:
                sections.append(listing(places))
        return "\n".join(sections)

    def tool(self) -> Tool:
        def rule(file: str) -> str:
            """Read a rule.

            Args:
                file: The rule's file, as listed.
            """
            if file not in self.by_file:
                raise ToolError(f"There is no rule {file!r}: {nearest(file, self.by_file)}")
            mount, source = self.by_file[file]
            return mount.follow(source.body, source.file)

        return tool(rule, repeatable=True)
