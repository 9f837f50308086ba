"""`tune`: measuring which settings help an environment, and keeping only those."""
