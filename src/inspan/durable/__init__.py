"""Durable turns."""
