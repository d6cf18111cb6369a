"""Using a map: finding objects by text, and where a robot may stand or must not go."""
