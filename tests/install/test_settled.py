"""`install` says that there is nothing to do, without planning, only when planning would say the same."""

import builtins
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from inspan.install import sync
from inspan.install.project.scope import Scope
from inspan.install.settled import settled_plugins
from tests.world import THREE, commit, full_plugin, git, plain_plugin, snapshot, write


@pytest.fixture
def settled(world):
    world.offer(a=full_plugin("a"), b=plain_plugin("b"))
    commit(world.project)
    world.add("a@m", "b@m", harness=THREE)
    return world


def is_settled(world):
    return bool(settled_plugins(Scope(world.project, world.home / ".inspan")))


def test_the_planner_is_not_imported(settled):
    command = [sys.executable, "-X", "importtime", "-m", "inspan", "install"]
    ran = subprocess.run(command, cwd=settled.project, capture_output=True, text=True, check=True)
    assert ran.stdout == settled.run("install").out == "Nothing to do: 2 plugins installed.\n"
    assert "inspan.install.settled" in ran.stderr
    assert "inspan.install.sync" not in ran.stderr


def test_it_looks_at_every_file_that_the_planner_reads(settled, monkeypatch):
    def files_read(action):
        read = set()

        def noting(function):
            def noted(path, *args, **options):
                if not isinstance(path, int):
                    read.add(Path(os.fsdecode(path)))
                return function(path, *args, **options)

            return noted

        with monkeypatch.context() as patch:
            for module, name in [(os, "open"), (os, "stat"), (os, "lstat"), (builtins, "open"), (io, "open")]:
                patch.setattr(module, name, noting(getattr(module, name)))
            action()
        real = (path.parent.resolve() / path.name for path in read)
        return {path for path in real if path.is_relative_to(settled.root) and not path.is_dir()}

    by_note = files_read(lambda: is_settled(settled))
    by_planner = files_read(lambda: settled.run("install"))
    assert len(by_note) > 50
    rest = {path.relative_to(settled.root).as_posix() for path in by_planner - by_note}
    # These are caches, or they are only looked for, or they change along with the project file.
    harmless = ("first/.inspan/projects/", "first/.inspan/settled/", "market/HEAD", "project/.git/HEAD")
    harmless += ("project/.inspan/id", "project/.git/inspan/projects")
    harmless += ("project/.inspan/copies", "project/.inspan/.gitattributes")
    assert not {name for name in rest if not name.startswith(harmless)}


def test_any_file_that_goes_or_changes_ends_it(settled):
    files = [
        root / name
        for root in (settled.project, settled.home / ".inspan/repositories")
        for name, value in snapshot(root).items()
        if type(value) is tuple
    ]
    for file in files:
        assert is_settled(settled)
        file.rename(aside := settled.root / "aside")
        assert not is_settled(settled), file
        aside.rename(file)
        data, before = file.read_bytes(), file.stat()
        file.write_bytes(data + b" ")
        assert not is_settled(settled), file
        file.write_bytes(data)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "files",
    [
        {"project/CLAUDE.md": "Ours.\n"},
        {"project/inspan.local.toml": 'harnesses = ["gemini"]\n'},
        {"first/.inspan/policy.toml": 'forbid = ["a"]\n'},
        {"project/.inspan/staging/file": ""},
    ],
)
def test_a_new_file_that_matters_ends_it(settled, files):
    write(settled.root, files)
    assert not is_settled(settled)


def test_becoming_a_repository_ends_it(world):
    world.offer(b=plain_plugin("b"))
    world.add("b@m")
    assert is_settled(world)
    git(world.project, "init")
    assert not is_settled(world)


def test_a_harness_that_appears_ends_it(world):
    world.offer(b=plain_plugin("b"))
    (world.home / ".codex").mkdir()
    world.run("add", "b@m")
    assert is_settled(world)
    (world.home / ".qwen").mkdir()
    assert not is_settled(world)


def test_an_edit_made_during_the_command_is_not_taken_for_settled(settled, monkeypatch):
    def tidy(scope):
        write(settled.project, {"inspan.toml": settled.read("inspan.toml").replace('b = "m"', "")})

    with monkeypatch.context() as patch:
        patch.setattr(sync, "tidy", tidy)
        settled.run("install")
    assert not is_settled(settled)


def test_a_project_with_a_warning_is_not_settled(settled):
    write(settled.project, {".agents/skills/secret/SKILL.md": "Mine.\n"})
    assert "has your edits" in settled.run("install").err
    assert not is_settled(settled)


def test_a_deleted_store_is_filled_again(settled):
    shutil.rmtree(store := settled.home / ".inspan/store")
    assert not is_settled(settled)
    settled.run("install")
    assert len(list(store.glob("*/*"))) == 2
