"""Turning installed packages back into wheels, from an environment or from a container image."""
