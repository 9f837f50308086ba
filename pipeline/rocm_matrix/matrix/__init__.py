"""Matrix files and the catalog, expanded to cells."""
