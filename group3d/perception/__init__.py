"""From views to masks: which views to look at, what to ask about them, and which names to look for."""
