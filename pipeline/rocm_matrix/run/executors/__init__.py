"""Where the cells of a run are carried out."""
