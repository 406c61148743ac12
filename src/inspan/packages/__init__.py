"""Read any plugin layout into one typed Package."""
