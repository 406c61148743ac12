"""One package as a folder that each vendor's loader takes, and the account of what each loses. Pure."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from typing import Any
from zlib import crc32

from msgspec import Struct, msgpack
from msgspec.structs import replace

from inspan.dispatcher.process import MAX_OUTPUT
from inspan.harnesses.base.artifacts import Artifact, Folder, Generated, Key
from inspan.harnesses.base.harness import Given, Harness, ReadyAgent, ReadyExtra, ReadySkill
from inspan.harnesses.base.plugin_form import COMMON_ROOT, PluginForm, PluginParts
from inspan.harnesses.base.report import Unsupported
from inspan.harnesses.base.servers import Launch, RemoteServer
from inspan.harnesses.base.target import Target
from inspan.harnesses.registry import HARNESSES, load
from inspan.lab.export.hooks import INSTRUCTIONS, exported_hooks, with_context
from inspan.lab.export.texts import ExportedTexts, standing_text
from inspan.packages.exported import OWN_FOLDER, overlaid
from inspan.packages.manifest import MANIFESTS, read_manifest
from inspan.packages.model import Component, Package, Server, Subagent
from inspan.packages.names import shortened
from inspan.packages.tree import File
from inspan.packages.variables import PROJECT_DIR, PROJECT_NAME
from inspan.planning import servers
from inspan.planning.confinement import confiner
from inspan.planning.hooks import plan_hooks
from inspan.planning.mentions import with_called_commands
from inspan.planning.naming import Names, Outline, outline
from inspan.planning.plan import WIDENING
from inspan.planning.references import References
from inspan.planning.skills import features_of

_ASIDE = (
    *MANIFESTS,
    "mcp.json",
    "hooks.json",
    "SKILL.md",
    "skills/*/SKILL.md",
    ".gitignore",
    "marketplace.json",
)
"""Beside what a harness `loads`. A root manifest would switch the hooks off for two of them."""
_IDENTITY = {"author": dict, "homepage": str, "repository": str, "license": str, "keywords": list}


class ExportLoss(Struct, frozen=True):
    plugin: str
    kind: str
    name: str
    reason: str
    harnesses: list[str] = []
    """Empty for all of them."""


def vendors() -> dict[type[Harness], PluginForm]:
    return {harness: harness.plugin_form for harness in map(load, HARNESSES) if harness.plugin_form}


def identity_of(package: Package) -> dict[str, Any]:
    # Vendors keep a copy for each version, so a plugin that has none gets one that follows its content.
    version = package.version or f"0.0.0-c{crc32(msgpack.encode(package.tree.files)):08x}"
    fields = read_manifest(package.name, package.tree).fields
    identity = {"name": package.name, "version": version, "description": package.description}
    return identity | {
        key: fields[key] for key, shape in _IDENTITY.items() if isinstance(fields.get(key), shape)
    }


def export_plugin(package: Package, market: str) -> tuple[dict[str, File], list[ExportLoss]]:
    package, forms = with_called_commands(package), vendors()
    target = Target(
        harnesses=tuple(harness.name for harness in forms),
        user=True,
        root="",
        state=OWN_FOLDER,
        home="~/.inspan",
        python="python3",
        folders={each.name: form.folder or f"{OWN_FOLDER}/{each.name}" for each, form in forms.items()},
        data=f"exported/{market}",
    )
    qualified = Names({package.name: _named(package, "{plugin}:{name}", "{name}")})
    texts = ExportedTexts(package, qualified, target)
    skills = [texts.skill(skill) for skill in package.skills]
    written = _files_of([skill.folder for skill in skills])
    losers: dict[tuple[str, str, str], list[str]] = {}
    for harness, form in forms.items():
        vendor = _VendorsShare(harness(target), form, package, texts, skills)
        written |= vendor.files()
        for loss in dict.fromkeys(vendor.losses):
            losers.setdefault(loss, []).append(harness.name)
    patterns = [*_ASIDE, *(pattern for form in forms.values() for pattern in form.loads)]
    aside = {path for path in package.tree.files if any(fnmatchcase(path, each) for each in patterns)}
    aside |= {note.file for note in package.notes if note.kind == "bin" and note.skipped}
    written = {
        path: file for path, file in written.items() if path in aside or package.tree.files.get(path) != file
    }
    losses = [ExportLoss(package.name, *loss, harnesses) for loss, harnesses in losers.items()]
    return overlaid(package.tree, written, aside), [*_lost_everywhere(package), *losses]


def _lost_everywhere(package: Package) -> Iterator[ExportLoss]:
    lost = partial(ExportLoss, package.name)
    yield from (lost(note.kind, note.name, note.reason) for note in package.notes if not note.quiet)
    for option in package.options:
        if not option.is_variable:
            yield lost("option", option.key, "it is not asked for, and keeps its default")
    for dependency in package.dependencies:
        yield lost("dependency", dependency.name, "it must be installed by hand")


def _named(package: Package, part_name: str, server_name: str) -> Outline:
    named = []
    for each in outline(package):
        form = server_name if each.kind == "mcp" else part_name
        named.append(replace(each, delivered=form.format(plugin=package.name, name=each.delivered)))
    return tuple(named)


def _files_of(artifacts: Iterable[Artifact]) -> dict[str, File]:
    files: dict[str, File] = {}
    for each in artifacts:
        if isinstance(each, Folder):
            files |= {f"{each.path}/{name}": file for name, file in each.files.items()}
        elif isinstance(each, Generated):
            files[each.path.removeprefix("./")] = each.file
    return files


class _VendorsShare:
    """All that one harness is given of a plugin."""

    def __init__(
        self,
        harness: Harness,
        form: PluginForm,
        package: Package,
        texts: ExportedTexts,
        skills: list[ReadySkill],
    ) -> None:
        self._harness, self._form, self._package = harness, form, package
        self._texts, self._skills = texts, skills
        self._names = Names({package.name: _named(package, form.part_name, form.server_name)})
        self._files: dict[str, File] = {}
        self.losses: list[tuple[str, str, str]] = []
        """Each a kind, a name and a reason."""

    def files(self) -> dict[str, File]:
        package, harness = self._package, self._harness
        parts = PluginParts(
            identity=identity_of(package),
            skill_folders=sorted({f"./{skill.folder.path.partition('/')[0]}/" for skill in self._skills}),
            hook_file=f"{OWN_FOLDER}/{harness.name}/hooks.json",
        )
        for skill in self._skills:
            self._give(skill.source, partial(self._skill, skill))
        for agent in package.agents:
            parts.agents += _files_of(self._give(agent, partial(self._agent, agent)))
        for server in package.servers:
            given = self._give(server, partial(self._server, server))
            parts.servers |= {each.key[-1]: each.value for each in given if isinstance(each, Key)}
        self._hooks(parts)
        for kind, present in (("hook", parts.hooks), ("skill", self._skills)):
            if present and kind in self._form.notes:
                self.losses.append(("plugin", package.name, self._form.notes[kind]))
        return self._files | harness.plugin_files(parts, self._extras())

    def _give(self, source: Component, give: Callable[[], Given]) -> list[Artifact]:
        try:
            if reason := self._form.lacks.get(source.kind):
                raise Unsupported(reason)
            given = give()
        except Unsupported as reason:
            given = Given(losses=[f"not carried: {reason}"])
        self._files |= _files_of(given.artifacts)
        self.losses += [(source.kind, source.name, loss) for loss in given.losses]
        return given.artifacts

    def _skill(self, skill: ReadySkill) -> Given:
        given = self._harness.plugin_skill(skill)
        losses = (self._harness.loss(used, skill.source) for used in features_of(skill.source))
        given.losses += filter(None, losses)
        return given

    def _agent(self, source: Subagent) -> Given:
        tools = References(self._package, self._names, self._harness.target)

        def follow(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(tools.follow(name.encode(), source.file).decode() for name in names)

        followed = replace(
            source,
            tools=source.tools and follow(source.tools),
            disallowed_tools=follow(source.disallowed_tools),
        )
        body = self._texts.follow(source.body.lstrip("\n").encode(), source.file)
        given = self._harness.agent(ReadyAgent(followed, shortened(source.name), body))
        if COMMON_ROOT.encode() in body and not self._form.fills_texts:
            given.losses.append("its text names the plugin's folder, which is not filled in")
        if withheld := [field for field in WIDENING if field in source.frontmatter]:
            given.losses.append(
                f"an agent may not widen the user's permissions: left out {', '.join(withheld)}"
            )
        return given

    def _server(self, source: Server) -> Given:
        if source.blocked:
            raise Unsupported(source.blocked)
        if source.settings.headers_helper:
            raise Unsupported("its headers come from a program")
        name, form, target = shortened(source.name), self._form, self._harness.target
        server = servers.prepare(source, name, self._package.name, target)
        if isinstance(server, RemoteServer):
            return self._harness.server(name, server)
        folders = servers.ServerFolders(
            root='"$(CDPATH= cd -- "${0%/*}/../.." && pwd)"',
            data='"$HOME"' + shlex.quote(target.plugin_data(self._package.name).removeprefix("~")),
            project=f'"${{{PROJECT_DIR}:-$PWD}}"',
            state=f'"$PLUGIN_ROOT/{OWN_FOLDER}"',
            python=target.python,
        )
        script, variables = servers.launcher_script(source, folders, self._package.sandbox)
        launcher = Generated(path=f"{OWN_FOLDER}/servers/{name}", file=File(script.encode()))
        path = f"{form.server_root or form.root}/{launcher.path}"
        given = self._harness.server(name, Launch("sh", [path], variables, launcher, server.settings))
        given.artifacts = [
            replace(each, value=each.value | form.server_fields) if isinstance(each, Key) else each
            for each in given.artifacts
        ]
        if self._package.sandbox:
            given.artifacts.append(confiner(OWN_FOLDER))
        needs_project = source.cwd is None or re.search(f"{PROJECT_DIR}|{PROJECT_NAME}", repr(source))
        if needs_project and "project" in form.notes:
            given.losses.append(form.notes["project"])
        return given

    def _hooks(self, parts: PluginParts) -> None:
        package, harness, form = self._package, self._harness, self._form
        for capability in plan_hooks(package, harness.target):
            delivery = capability.delivery[harness.name]
            if delivery.route != "native":
                start = "not carried: " if delivery.route == "unsupported" else ""
                self.losses += [("hook", capability.name, start + note) for note in delivery.notes]
        text = self._texts.follow(standing_text(package).encode(), INSTRUCTIONS).decode()
        self.losses += [
            ("rule", rule.name, "it is always in the prompt")
            for rule in package.rules
            if rule.applies != "always"
        ]
        if text:
            self._files[INSTRUCTIONS] = File(f"{text}\n".encode())
        if text and form.reads_instructions and COMMON_ROOT not in text:
            parts.instructions_file = INSTRUCTIONS
        elif text:
            package, files = with_context(package)
            self._files |= files
            if len(text.encode()) > (most := form.most_context or MAX_OUTPUT * 3 // 4):
                self.losses.append(
                    ("instructions", package.name, f"past {most:,} characters they may not arrive")
                )
        if harness.hooks:
            parts.hooks, files = exported_hooks(package, harness, harness.hooks, self._names)
            self._files |= files

    def _extras(self) -> list[ReadyExtra]:
        taken = []
        for extra in self._package.extras:
            if reason := self._form.lacks.get(extra.kind) or self._harness.refusal(extra.kind):
                self.losses.append((extra.kind, extra.name, f"not carried: {reason}"))
                continue
            config = {key: self._texts.follow_value(value, extra.file) for key, value in extra.config.items()}
            data = b"" if extra.config else self._package.tree.files[extra.file].data
            taken.append(ReadyExtra(extra, config, data, extra.file))
        return taken
