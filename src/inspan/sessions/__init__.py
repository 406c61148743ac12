"""Session stores."""

__all__: list[str] = []
