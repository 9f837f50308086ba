"""Results, check ids and locks: their types, their files, and merging them."""
