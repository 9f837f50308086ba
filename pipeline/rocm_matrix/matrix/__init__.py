"""Matrix files, the catalog and versions."""
