"""What commands do with cells: set up, switch and tune an environment, bisect nightlies, clean the cache."""
