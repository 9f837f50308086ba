"""HTTP, the mirror, and the store of downloads."""
