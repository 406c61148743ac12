"""What a request holds of a session's history."""

from inspan.memory.budget import BudgetMemory

__all__ = ["BudgetMemory"]
