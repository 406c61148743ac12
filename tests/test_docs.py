"""The manual's examples run, and its links lead somewhere."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import inspan
from inspan.testing import MockServer
from tests import manual
from tests.lacking import bare_env

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS_SERVERS = "scaling-out.md"  # tests/live/cluster runs its examples.


def python_examples(page):
    return re.findall(r"```python\n(.*?)```", page, re.S)


EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    if page.name != NEEDS_SERVERS
    for number, code in enumerate(python_examples(page.read_text("utf-8")), 1)
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, tmp_path):
    assert run_example(EXAMPLES[name], tmp_path).stderr == ""


def run_example(code, tmp_path):
    with MockServer(lambda request: "Sunny.") as server:
        (tmp_path / "example.py").write_text(code.replace("http://localhost:11434/v1", server.url), "utf-8")
        environment = bare_env(tmp_path / "home")
        done = subprocess.run(
            [sys.executable, "example.py"],
            cwd=tmp_path,
            env=environment,
            input="",
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    return done


WITH_SESSIONS = [
    "tutorial-team",
    "using-plugins",
    "security",
    "project-extras",
    "writing-plugins",
    "testing-plugins",
    "companies",
    "hooks",
    "teams",
    "harnesses",
    "exporting",
]


@pytest.mark.skipif(os.name == "nt", reason="needs sh")
@pytest.mark.parametrize("name", WITH_SESSIONS)
def test_a_page_shows_what_its_commands_print(name, tmp_path):
    page = ROOT / f"docs/{name}.md"
    assert manual.followed(page, tmp_path) == page.read_text("utf-8"), f"run `python -m tests.manual {page}`"


def test_only_dots_and_hashes_stand_for_other_output():
    assert manual.shows("a 1234abc\n...\nd\n", "a 99ff001\nb\nc\nd\n")
    assert not manual.shows("a\n...\nd\n", "a\nb\n")
    assert not manual.shows("", "a\n")


def test_the_site_has_every_page_once_and_every_public_name():
    site = runpy.run_path(str(ROOT / "docs/conf.py"))
    listed = [(ROOT / f"docs/{page}.md").resolve() for pages in site["NAVIGATION"].values() for page in pages]
    pages = {*PAGES, *ROOT.glob("*.md")} - {ROOT / "README.md"}
    assert sorted(listed) == sorted(page.resolve() for page in pages), "see NAVIGATION in docs/conf.py"
    assert set(inspan.__all__) <= set(re.findall(r":: inspan\.(\w+)", "\n".join(site["reference"]())))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "SECURITY.md"], ids=lambda page: page.name
)
def test_links_resolve_and_the_readme_lists_the_page(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    assert page.parent == ROOT or f"(docs/{page.name})" in PAGES[0].read_text("utf-8")
