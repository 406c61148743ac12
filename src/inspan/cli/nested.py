"""`--recursive`: one command for every project in a folder."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from inspan.cli.output import count, fail, say, say_json
from inspan.errors import InspanError

if TYPE_CHECKING:
    from inspan.install.project.scope import Scope
    from inspan.install.report import Report

recursive_option = click.option(
    "-r", "--recursive", is_flag=True, help="Cover the projects in folders below this one too."
)


def cover(
    scope: "Scope", run: Callable[["Scope"], "Report"], *, recursive: bool, as_json: bool, check: bool
) -> None:
    """Run a command in one scope, or in each project within. With `check`, being out of step is a failure."""
    if recursive:
        _in_each_project(scope, run, as_json=as_json, check=check)
        return
    report = run(scope)
    if as_json:
        say_json(report)
    if check and not report.in_step:
        sys.exit(1)


def _in_each_project(top: "Scope", run: Callable[["Scope"], "Report"], *, as_json: bool, check: bool) -> None:
    """One that fails does not stop the rest."""
    from inspan.install.project.nested import projects_within
    from inspan.install.report import Problem, Report

    if top.user:
        raise click.UsageError("--recursive is for projects, and does not go with --global")
    reports, failed = [], []
    for scope in projects_within(top):
        name = top.name_of(scope.root)
        say(label=f"{name}:", err=as_json)
        try:
            report = run(scope)
        except InspanError as error:
            fail(error.message, error.hint)
            problems = [Problem(error.message, error.hint)]
            report = Report(root=str(scope.root), harnesses=[], problems=problems, in_step=False)
        reports.append(report)
        if report.problems or (check and not report.in_step):
            failed.append(name)
        say(err=as_json)
    if as_json:
        say_json(reports)
    if failed:
        say(
            f"{len(failed)} of {count(len(reports), 'project')} not in step: {', '.join(failed)}", err=as_json
        )
        sys.exit(1)
