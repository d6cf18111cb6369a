"""From a camera's messages, live or in a bag, to views."""
