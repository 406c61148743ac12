"""The hook dispatcher."""
