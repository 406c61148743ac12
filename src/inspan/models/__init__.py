"""The models plugin."""

__all__: list[str] = []
