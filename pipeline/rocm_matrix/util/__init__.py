"""Processes, files, text, secrets, errors and progress. Nothing here knows of wheels or results."""
