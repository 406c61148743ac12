"""Times inspan beside its peers, and alone on growing inputs. docs/performance.md has the method."""
