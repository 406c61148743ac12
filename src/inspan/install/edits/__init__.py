"""Edits to files that others write too, which change no byte but ours."""
