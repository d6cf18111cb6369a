"""The map file, its earlier versions and its backups."""
