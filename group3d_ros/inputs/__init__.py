"""The subscriptions."""
