"""What the map remembers: names, keyframes and fragments. Objects are derived from these."""
