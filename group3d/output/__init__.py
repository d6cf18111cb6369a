"""A map for people and for other programs: JSON, tables, pictures and exports."""
