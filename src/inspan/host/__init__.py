"""An agent as a harness."""

__all__: list[str] = []
