"""The commands: a module or package for each, with its options, its logic and its output."""
