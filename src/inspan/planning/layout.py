"""Where a plugin's files lie, so that its scripts find them and the project's own tools do not.

Jest, Vitest and ESLint look into folders that start with a dot, and into what Git ignores. They all pass over
`node_modules`, where Node also stops looking for a `package.json`. So that is where JavaScript goes.
Where it could not be read or run from there, its tests are renamed and each tool is given a file to stop at.
"""

import posixpath
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from msgspec.structs import replace

from inspan.harnesses.base.artifacts import Artifact, Folder, Generated, Link
from inspan.harnesses.base.target import SKILLS, UNSEEN, Target
from inspan.harnesses.registry import load
from inspan.packages.model import Package, Skill
from inspan.packages.tree import File
from inspan.planning.scripts import compares_its_path, forwarder, language_of, may_reach_out, scripts_of

_TEST_FILE = r"(?:\.(?:test|spec)|(?:^|/)__tests__/.*|(?:^|(?<!scripts)/)(?:test|spec))\.[cm]?[jt]sx?$"
_ROOT_VARIABLES = (b"PLUGIN_ROOT", b"extensionPath")
_ESLINT_FILE = "eslint.config.mjs"
_ESLINT_IGNORES_ALL = File(b'export default [{ ignores: ["**"] }];\n')
_NODE_RUNS_TYPESCRIPT = (
    rb"""node(?<!\wnode)["',]*(?: +"?--?[\w=.-]+"?,?)*(?:\s*"args": *\[)?\s+([^\s`]+\.[cm]?ts)\b"""
)


def placed(target: Target, packages: Iterable[Package]) -> Target:
    """The target, knowing these plugins' folders."""
    if any(load(name).refuses_node_modules for name in target.harnesses):
        return target
    unseen = [
        each.name for each in packages if _has_javascript(each.tree.files) and not _node_strips_types(each)
    ]
    return replace(target, roots={name: f"{target.state}/{UNSEEN}/plugins/{name}" for name in unseen})


class Layout:
    """The files of one plugin, for a target that `placed` has given."""

    def __init__(self, package: Package, target: Target) -> None:
        self._package, self._target = package, target
        self._root = target.plugin_root(package.name)
        self._is_unseen = package.name in target.roots
        self._scripts = [path for path, file in package.tree.files.items() if language_of(path, file)]
        self._self_contained: list[str] = []
        """The folders of the skills so far whose scripts all run where they are delivered."""

    def tree(self, delivered: Mapping[str, str], pages: dict[str, File]) -> list[Artifact]:
        """The plugin's own folder, with `pages` in place of the author's.

        `delivered` has the path of each skill folder that a harness is given.
        """
        files, links = {**self._package.tree.files, **pages}, {}
        if not self._is_unseen and _has_javascript(files):
            plugins = posixpath.dirname(self._root)
            return [
                Folder(path=self._root, files={_as_no_test(path): file for path, file in files.items()}),
                Generated(path=f"{plugins}/package.json", file=File(b"{}\n")),
                Generated(path=f"{plugins}/{_ESLINT_FILE}", file=_ESLINT_IGNORES_ALL),
            ]
        if self._target.links and delivered and self._is_only_read:
            # Its skills are then written once. A program might tell a link from a folder; a model does not.
            for folder, path in delivered.items():
                inside = self._package.tree.under(folder)
                if folder and sum(each.endswith("/SKILL.md") for each in inside) == 1:
                    links[folder[:-1]] = self._way(posixpath.dirname(f"{self._root}/{folder[:-1]}"), path)
                    for each in inside:
                        del files[each]
        return [Folder(path=self._root, files=files, links=links)]

    def is_all_delivered(self, skill_folders: Collection[str]) -> bool:
        """Whether the plugin's own folder would only repeat what the harnesses are given."""
        package = self._package
        given = {part.file for part in (*package.skills, *package.agents)}
        given.update(path for folder in skill_folders for path in package.tree.under(folder))
        rest = package.tree.files.keys() - given
        has_more = any(posixpath.basename(path) != "plugin.json" and path != "README.md" for path in rest)
        return not (has_more or self._target.vendored) and self._is_only_read

    def is_linked(self, skill: Skill) -> bool:
        """Whether the skill's folder lies where the project's tools do not look, with a link to it."""
        if not (self._is_unseen and self._target.links) or self._target.user:
            return False
        files = self._package.files_of(skill)
        needs_real_path = "package.json" in files and any(map(compares_its_path, files.values()))
        return _has_javascript(files) and not needs_real_path

    def skill_folder(self, skill: Skill, path: str, files: dict[str, File]) -> tuple[Folder, str]:
        """The folder for `path`, and a line for the skill's text on the files that do not work there."""
        if not self._scripts:
            return Folder(path=path, files=files), ""
        source = f"{self._root}/{skill.folder or ''}".rstrip("/")
        place = self._behind(path) if self.is_linked(skill) else path
        tests = [inside for inside in files if _as_no_test(inside) != inside]
        files = {_as_no_test(inside): file for inside, file in files.items()}
        if place == path and not self._target.user and _has_javascript(files):
            files.setdefault(_ESLINT_FILE, _ESLINT_IGNORES_ALL)
        elsewhere = []
        links = {}
        scripts = scripts_of({inside: file for inside, file in files.items() if inside != _ESLINT_FILE})
        reaching_out = self._run_from_the_plugin(skill, files, scripts)
        if skill.folder is not None and not reaching_out:
            self._self_contained.append(skill.folder)
        for inside in reaching_out:
            real = self._way(posixpath.dirname(f"{place}/{inside}"), f"{source}/{inside}")
            file, language = files[inside], scripts[inside]
            # Node and most other languages go by a script's real path.
            can_link = self._target.links and language in ("javascript", "other")
            if (not can_link or compares_its_path(file)) and (
                stand_in := forwarder(inside, file, language, real)
            ):
                files[inside] = stand_in
                continue
            if can_link:
                links[inside] = real
                del files[inside]
            if not can_link or language == "other":
                elsewhere.append(inside)
        lines = []
        if elsewhere:
            lines.append(f"Run these from {self._target.absolute(source)}: {', '.join(elsewhere)}.")
        if named := [inside for inside in tests if posixpath.basename(inside) in skill.body]:
            lines.append(f"These files have .txt added to their names: {', '.join(named)}.")
        return Folder(path=path, files=files, links=links), "".join(f"\n\n{line}\n" for line in lines)

    def linked(self, folder: Folder) -> list[Artifact]:
        """What stands for the folder of a skill that `is_linked`."""
        behind = self._behind(folder.path)
        return [replace(folder, path=behind), Link(path=folder.path, target=self._way(SKILLS, behind))]

    def _run_from_the_plugin(
        self, skill: Skill, files: Mapping[str, File], scripts: Mapping[str, str]
    ) -> Collection[str]:
        # What `npm install` puts beside a skill's own package.json is not in the plugin's folder.
        is_package = any(posixpath.basename(inside) == "package.json" for inside in files)
        if not scripts or may_reach_out(files, (skill.folder or "").count("/"), surely=is_package):
            return scripts
        javascript = [inside for inside, language in scripts.items() if language == "javascript"]
        has_package_above = any(
            (skill.folder or "").startswith(path.removesuffix("package.json"))
            for path in self._package.tree.files
            if posixpath.basename(path) == "package.json"
        )
        stands_alone = (
            self.is_linked(skill)
            and not has_package_above
            and not any(compares_its_path(files[inside]) for inside in javascript)
        )
        return () if is_package or stands_alone else javascript

    @cached_property
    def _is_only_read(self) -> bool:
        """Whether no program looks into the plugin's folder, and no text names it. Ask after the skills."""
        package = self._package
        has_scripts = any(not path.startswith(tuple(self._self_contained)) for path in self._scripts)
        if has_scripts or package.all_hooks or package.servers or package.extras:
            return False
        return not any(file.has(word) for file in package.tree.files.values() for word in _ROOT_VARIABLES)

    def _behind(self, path: str) -> str:
        # Not in the plugin's folder: beside a vendor's manifest, one harness would call it `plugin:name`.
        return f"{self._target.state}/{UNSEEN}/skills/{posixpath.basename(path)}"

    def _way(self, folder: str, path: str) -> str:
        """From a folder to a path. Absolute without links, when a skill is copied to other depths."""
        if not (self._target.links or self._target.vendored):
            return self._target.absolute(path)
        return posixpath.relpath(self._target.real(path), self._target.real(folder))


def _as_no_test(path: str) -> str:
    """A name that no test runner takes for a test's."""
    return f"{path}.txt" if re.search(_TEST_FILE, path) else path


def _has_javascript(files: Mapping[str, File]) -> bool:
    return any(language_of(path, file) == "javascript" for path, file in files.items())


def _node_strips_types(package: Package) -> bool:
    """Node refuses to run TypeScript that lies under `node_modules`."""
    files = package.tree.files
    typed = [path for path in files if path.endswith((".ts", ".mts", ".cts"))]
    if any(files[path].executable and re.match(rb"#!.*\bnode\b", files[path].data) for path in typed):
        return True
    own = {posixpath.basename(path).encode() for path in typed}
    return bool(own) and any(
        posixpath.basename(run.lstrip(b"\"'")) in own
        for file in files.values()
        for window in file.windows()
        for run in re.findall(_NODE_RUNS_TYPESCRIPT, window)
    )
