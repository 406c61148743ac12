"""Real harness CLIs against the mock model. Needs npm and its registry on the first run."""

import shutil

import pytest

from inspan.lab.clis import RECIPES
from inspan.lab.network import allow_isolation
from inspan.lab.scratch import Cli, Scratch
from tests.live.harnesses import pinned


@pytest.fixture(scope="session")
def path():
    found = pinned.install()
    allow_isolation()
    return found


@pytest.fixture(scope="session", params=pinned.LABELS)
def cli(request, path):
    recipe = RECIPES[request.param]
    return Cli(recipe, shutil.which(recipe.harness, path=pinned.FOLDER / recipe.label / "node_modules/.bin"))


@pytest.fixture
def scratch(tmp_path, path):
    yield Scratch(tmp_path, path)
    shutil.rmtree(tmp_path, ignore_errors=True)  # Some CLIs unpack hundreds of megabytes into a home.
