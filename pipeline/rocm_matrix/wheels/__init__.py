"""Choosing, downloading and installing wheels."""
