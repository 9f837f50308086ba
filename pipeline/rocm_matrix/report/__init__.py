"""Results as a terminal grid, JUnit, Markdown and HTML."""
