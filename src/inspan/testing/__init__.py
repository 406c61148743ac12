"""Test doubles and conformance kits."""
