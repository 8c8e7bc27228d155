"""State dicts: their keys, their settings, and their forms across ranks."""
