"""From fragments to objects."""
