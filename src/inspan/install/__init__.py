"""Bring a project in step with its project file."""
