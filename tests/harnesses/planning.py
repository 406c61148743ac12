"""Plans for plugins given as files, with no project on disk."""

from pathlib import Path

import yaml
from msgspec.structs import replace

from inspan.harnesses.base.artifacts import Folder, Generated, Key
from inspan.harnesses.base.target import Target
from inspan.harnesses.registry import HARNESSES, survey
from inspan.packages.read import read_package
from inspan.packages.tree import File, Tree
from inspan.planning.naming import assign_names, outline
from inspan.planning.plan import plan_package
from tests.world import encode

ROOT = Path("/nowhere/project").absolute().as_posix()


def package(files):
    name = next(content["name"] for path, content in files.items() if path.endswith("plugin.json"))
    return read_package(name, Tree({path: File(encode(files[path])) for path in sorted(files)}))


def target(harnesses=HARNESSES, *, user=False, **facts) -> Target:
    facts = {"links": True, "windows": False, "for_windows": False} | facts
    return replace(survey(Path(ROOT), harnesses, user=user, home=Path("/nowhere/home")), **facts)


class Planned:
    def __init__(self, files, where=None, others=()):
        packages = [package(each) for each in (files, *others)]
        names = assign_names({each.name: outline(each) for each in packages})
        self.plan = plan_package(packages[0], names, where or target())
        self.files, self.keys = {}, {}
        for artifact in self.plan.artifacts:
            if isinstance(artifact, Folder):
                self.files |= {f"{artifact.path}/{path}": file.data for path, file in artifact.files.items()}
            elif isinstance(artifact, Generated):
                self.files[artifact.path] = artifact.file.data
            elif isinstance(artifact, Key):
                self.keys[artifact.path, *artifact.key] = artifact.value

    def document(self, path):
        _, head, body = self.files[path].decode().split("---\n", 2)
        return yaml.safe_load(head), body.removeprefix("\n")

    def delivery(self, kind, name):
        return next(c.delivery for c in self.plan.capabilities if (c.kind, c.name) == (kind, name))

    def routes(self, kind, name):
        return {harness: each.route for harness, each in self.delivery(kind, name).items()}
