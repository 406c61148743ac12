"""What each harness receives of a package."""
