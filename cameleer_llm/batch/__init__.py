"""Sends a JSON Lines file through a model or a route, and carries on where it stopped."""
