"""The user's own project: installing it, running its commands, and reading what they report."""
