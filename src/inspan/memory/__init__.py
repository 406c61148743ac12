"""Keep requests within a budget."""

__all__: list[str] = []
