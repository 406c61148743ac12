"""Prove on the real harnesses that a plugin works."""
