"""Turns a package into the artifacts that deliver it, and the account of what each harness gets. Pure."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from inspan.harnesses.base.artifacts import Artifact, Item, Key, Region
from inspan.harnesses.base.harness import Given, Harness, ReadyAgent, ReadyExtra
from inspan.harnesses.base.report import NOT_RUN_NOTE, Capability, Delivery, Unsupported
from inspan.harnesses.base.target import Target
from inspan.harnesses.registry import selected
from inspan.packages.model import Component, Extra, InstructionsFile, Package, Server, Skill, Subagent
from inspan.packages.names import qualified, shortened, slug
from inspan.planning import servers, skills
from inspan.planning.adopted import AdoptedRules, InPlace, once
from inspan.planning.layout import Layout, placed
from inspan.planning.mentions import with_called_commands
from inspan.planning.naming import Names, assign_names, outline
from inspan.planning.references import References
from inspan.planning.rules import RulePlanner
from inspan.planning.vendored import tree_record

# An agent's fields that would let it do more than the user allows. No harness is given them.
WIDENING = ("permissionMode", "permission", "hooks", "mcpServers", "mcp-servers", "mcp_servers", "memory")
_CHARACTERS_PER_TOKEN = 4


class Plan(Struct, frozen=True):
    artifacts: list[Artifact]
    capabilities: list[Capability]
    mentions: list[str]
    """The other plugins whose names it depends on, installed or not."""
    tokens: int
    """An estimate of what it adds to every prompt."""


def plan_package(package: Package, names: Names, target: Target) -> Plan:
    """A package that `names` does not hold is named as if it were alone."""
    if package.name not in names.plugins:
        names = assign_names({package.name: outline(package)})
    package = with_called_commands(package)
    planner = _Planner(package, names, placed(target, [package]))
    for skill in package.skills:
        planner.skill(skill)
    for agent in package.agents:
        planner.agent(agent)
    for server in package.servers:
        planner.server(server)
    if package.all_hooks:
        planner.hooks()
    if package.instructions:
        planner.instructions(package.instructions)
    if package.rules:
        planner.rules()
    if package.extras:
        planner.extras()
    record = [tree_record(package, planner.target)] if target.vendored else []
    not_run = [harness.name for harness in planner.harnesses if harness.documented_only]
    for capability in planner.capabilities:
        for name in not_run:
            if (delivery := capability.delivery.get(name)) and NOT_RUN_NOTE not in delivery.notes:
                capability.delivery[name] = replace(delivery, notes=[*delivery.notes, NOT_RUN_NOTE])
    tokens = -(-planner.characters // _CHARACTERS_PER_TOKEN)
    return Plan(
        [*planner.tree(), *record, *planner.artifacts.values()],
        planner.capabilities,
        sorted(planner.texts.mentions),
        tokens,
    )


class _Planner:
    def __init__(self, package: Package, names: Names, target: Target) -> None:
        self.package, self.target = package, target
        self.texts = References(package, names, target)
        self.prefixed = package.name in names.prefixed
        self.harnesses = selected(target)
        self.artifacts: dict[object, Artifact] = {}
        self.capabilities: list[Capability] = []
        self.characters = 0
        self.layout = (InPlace if package.origins else Layout)(package, target)

    def tree(self) -> list[Artifact]:
        folders = self.texts.skill_folders.items()
        delivered = {source: path[:-1] for source, path in folders if path[:-1] in self.artifacts}
        if self.artifacts and not self.texts.lead_to_the_plugin() and self.layout.is_all_delivered(delivered):
            return []
        return self.layout.tree(delivered, self.texts.shared_pages())

    def skill(self, source: Skill) -> None:
        extra = {key: value for each in self.harnesses for key, value in each.skill_fields(source).items()}
        skill, features = (
            skills.ready(source, self.package, self.texts, self.layout, extra),
            skills.features_of(source),
        )

        is_linked = self.layout.is_linked(source)

        def give(harness: Harness) -> Given:
            given = harness.skill(skill)
            if is_linked and skill.folder in given.artifacts:
                given.artifacts.remove(skill.folder)
                given.artifacts[:0] = self.layout.linked(skill.folder)
            given.losses += [loss for used in features if (loss := harness.loss(used, source))]
            if len(source.description) > skills.MAX_DESCRIPTION and given.artifacts:
                given.losses.append(f"its description is cut to {skills.MAX_DESCRIPTION} characters")
            return given

        self._deliver(source, skill.name, give)
        self.characters += len(skill.name + skill.description) if source.model_invocable else 0

    def agent(self, source: Subagent) -> None:
        def follow(text: str) -> str:
            return self.texts.follow(text.encode(), source.file).decode()

        frontmatter = source.frontmatter
        if preloaded := frontmatter.get("skills"):
            listed = preloaded if isinstance(preloaded, list) else str(preloaded).split(",")
            named = [follow(self.texts.sibling("skill", str(name).strip())) for name in listed]
            frontmatter = frontmatter | {"skills": named}
        if isinstance(agents := frontmatter.get("agents"), list):
            frontmatter = frontmatter | {
                "agents": [self.texts.sibling("agent", str(name)) for name in agents]
            }
        if isinstance(handoffs := frontmatter.get("handoffs"), list):
            frontmatter = frontmatter | {"handoffs": [self._handoff(each) for each in handoffs]}
        followed = replace(
            source,
            description=follow(source.description),
            tools=source.tools and tuple(map(follow, source.tools)),
            disallowed_tools=tuple(map(follow, source.disallowed_tools)),
            frontmatter=frontmatter,
        )
        body = self.texts.follow(source.body.lstrip("\n").encode(), source.file)
        agent = ReadyAgent(followed, self.texts.delivered["agent", source.name], body)
        withheld = [field for field in WIDENING if field in frontmatter]
        losses = [f"an agent may not widen the user's permissions: left out {', '.join(withheld)}"]
        self._deliver(source, agent.name, lambda harness: harness.agent(agent), losses if withheld else ())
        self.characters += len(agent.name + source.description)

    def server(self, source: Server) -> None:
        name = self.texts.delivered["mcp", source.name]
        server = servers.prepare(source, name, self.package.name, self.target, self.package.sandbox)

        def give(harness: Harness) -> Given:
            if source.blocked:
                raise Unsupported(source.blocked)
            given = harness.server(name, server)
            if self.package.sandbox and server.launcher and given.artifacts:
                from inspan.planning.confinement import confiner

                given.artifacts.append(confiner(self.target.state))
            return given

        unread = ", ".join(f"`{field}`" for field in source.unread)
        self._deliver(source, name, give, [f"no harness is given its {unread}"] if unread else ())

    def hooks(self) -> None:
        from inspan.planning.hooks import plan_hooks

        self.capabilities += plan_hooks(self.package, self.target)

    def instructions(self, source: InstructionsFile) -> None:
        text = self.texts.follow(source.text.encode(), source.file, shared=not self.target.user).decode()
        self._deliver(
            source, self.package.name, lambda harness: harness.instructions(self.package.name, text)
        )
        self.characters += len(text)

    def rules(self) -> None:
        rules = (AdoptedRules if self.package.origins else RulePlanner)(self.package, self.texts, self.target)
        for source in self.package.rules:
            rule = rules.ready(source)
            self._deliver(source, rule.name, partial(rules.give, rule=rule))
            self.characters += len(source.body) if source.applies == "always" else 0
        self.characters += sum(map(len, rules.listings.values()))

    def extras(self) -> None:
        parts = [self._ready_extra(source) for source in self.package.extras]

        @cache
        def all_for(harness: Harness) -> Given:
            return harness.extras(
                self.package, [part for part in parts if not harness.refusal(part.source.kind)]
            )

        def give(harness: Harness, source: Extra) -> Given:
            if reason := harness.refusal(source.kind):
                raise Unsupported(reason)
            return all_for(harness)

        for source in self.package.extras:
            self._deliver(source, source.name, partial(give, source=source))

    def _ready_extra(self, source: Extra) -> ReadyExtra:
        written = source.config
        if source.kind == "settings" and isinstance(agent := written.get("agent"), str):
            written = {"agent": self.texts.sibling("agent", agent)}
        config = {key: self.texts.follow_value(value, source.file) for key, value in written.items()}
        is_text = not source.config and source.kind not in ("bin", "extension")
        data = self.texts.follow(self.package.tree.files[source.file].data, source.file) if is_text else b""
        path = self.target.absolute(f"{self.target.plugin_root(self.package.name)}/{source.file}")
        ready = ReadyExtra(source, config, data, path, shared=config)
        if source.kind == "lsp" and config != written and not self.target.user:
            return servers.behind_launcher(ready, self.package.name, self.target)
        return ready

    def _handoff(self, written: object) -> object:
        if isinstance(written, dict) and isinstance(written.get("agent"), str):
            return written | {"agent": self.texts.sibling("agent", written["agent"])}
        return written

    def _deliver(
        self, source: Component, name: str, give: Callable[[Harness], Given], losses: Sequence[str] = ()
    ) -> None:
        if self.package.origins:
            give = partial(once, self.package, source, give)
        clash = []
        wanted = qualified(self.package.name, source.name) if self.prefixed else shortened(source.name)
        if (source.kind, source.name) in self.texts.delivered and slug(name) != wanted:
            clash = [f"the name {wanted} is taken, so it is called {name}"]
        delivery = {}
        for harness in self.harnesses:
            try:
                given = give(harness)
            except Unsupported as reason:
                delivery[harness.name] = Delivery("unsupported", name, [str(reason)])
                continue
            self._ask(given.artifacts, f"{source.kind}:{source.name}")
            lost = [*given.losses, *losses]
            delivery[harness.name] = Delivery(
                "adapted" if lost else "native", name, lost + given.notes + clash
            )
        self.capabilities.append(Capability(source.kind, source.name, delivery))

    def _ask(self, artifacts: Sequence[Artifact], component: str) -> None:
        """Harnesses that read the same file ask for the same artifact, and the plan has it once."""
        for artifact in artifacts:
            identity: object = artifact.path
            if isinstance(artifact, Key | Item):
                identity = (artifact.path, artifact.key, isinstance(artifact, Item) and repr(artifact.value))
            elif isinstance(artifact, Region):
                identity = (artifact.path, artifact.name)
            if identity not in self.artifacts:
                self.artifacts[identity] = replace(artifact, component=artifact.component or component)
            elif isinstance(first := self.artifacts[identity], Key) and isinstance(first.value, dict):
                # Each of them reads its own fields of the one entry.
                self.artifacts[identity] = replace(first, value=cast(Key, artifact).value | first.value)
