"""inspan's own harness: a Python agent, which reads the installed packages and needs no files of its own."""

from inspan.harnesses.harness import Given, Harness, ReadyAgent, ReadySkill, model_loss
from inspan.harnesses.servers import Launch, Remote


class BuiltIn(Harness):
    name = "inspan"
    skill_features = ("model-only", "arguments")

    def skill(self, skill: ReadySkill) -> Given:
        return Given()

    def agent(self, agent: ReadyAgent) -> Given:
        return Given(losses=model_loss(agent.source, {}))

    def server(self, name: str, server: Launch | Remote) -> Given:
        return Given()

    def instructions(self, plugin: str, text: str) -> Given:
        return Given()
