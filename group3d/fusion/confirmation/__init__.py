"""From clusters to objects that can be trusted: their names, their scores, and one for each thing."""
