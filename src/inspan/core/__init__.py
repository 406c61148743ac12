"""The plugin graph and the agent loop."""

__all__: list[str] = []
