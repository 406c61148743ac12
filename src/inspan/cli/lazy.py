"""Command groups that import a command's module only when it is used, so that no command pays for another."""

from importlib import import_module
from keyword import iskeyword
from typing import Any

import click

from inspan.cli.options import directory_option
from inspan.errors import nearest

# Other package managers' words, for which the nearest spelling misleads: that of `uninstall` is `install`.
_ELSEWHERE = {
    **dict.fromkeys(("uninstall", "rm", "delete"), "remove"),
    **dict.fromkeys(("list", "ls"), "status"),
    **dict.fromkeys(("info", "show"), "plugin inspect"),
    "install": "add",
}


class LazyGroup(click.Group):
    """`modules` gives, by module of this package, the names of its commands."""

    def __init__(self, *args: Any, modules: dict[str, str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._modules = {name: module for module, names in modules.items() for name in names.split()}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._modules:
            return None
        member = f"{cmd_name}_" if iskeyword(cmd_name) else cmd_name
        command: click.Command = getattr(import_module(f"inspan.cli.{self._modules[cmd_name]}"), member)
        for each in (command, *getattr(command, "commands", {}).values()):
            if not any("-C" in parameter.opts for parameter in each.params):
                directory_option(each)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A command's options may come before it, as in `inspan --global status`."""
        own = {name for parameter in self.get_params(ctx) for name in parameter.opts}
        start = 0
        while args[start : start + 1] == ["-C"]:
            start += 2
        early = args[start : start + 1]
        if early and early[0].startswith("-") and not early[0].startswith(tuple(own)) and "--" not in args:
            words = (at for at in range(start, len(args)) if args[at - 1] not in ("-C", "--harness"))
            if at := next((at for at in words if args[at] in self._modules or "@" in args[at]), 0):
                args = [*args[:start], *args[at:], *args[start:at]]
        return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        names = self.list_commands(ctx)
        if args[0] in names or ctx.resilient_parsing:
            return super().resolve_command(ctx, args)
        if ctx.parent is None and "@" in args[0]:
            return super().resolve_command(ctx, ["add", *args])
        meant = _ELSEWHERE.get(args[0]) if ctx.parent is None or ctx.info_name == "plugin" else None
        hint = f"did you mean `inspan {meant}`?" if meant else nearest(args[0], names)
        raise click.UsageError(f"unknown command {args[0]!r}; {hint}", ctx)
