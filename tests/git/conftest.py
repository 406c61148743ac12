import os
import subprocess

import pytest


class Repository:
    def __init__(self, path):
        self.path, self.url = path, path.as_uri()
        path.mkdir()
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments, input=None):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.invalid", *arguments]
        done = subprocess.run(command, cwd=self.path, input=input, capture_output=True, check=True)
        return done.stdout.decode().strip()

    def commit(self, **files):
        for name, text in files.items():
            (self.path / name).write_text(text)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message=change")
        return self.git("rev-parse", "HEAD")


@pytest.fixture(autouse=True)
def gitconfig(tmp_path, monkeypatch):
    """The only Git configuration in force."""
    for name in list(os.environ):
        if name.startswith(("GIT_", "SSH_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    return tmp_path / "gitconfig"


@pytest.fixture
def repository(tmp_path, gitconfig):
    return Repository(tmp_path / "source é")


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"
