"""Computing a faulty or slow call in another way. docs/tune.md describes the method.

`runtime/` is what a user's environment gets. The other files are the worker's side of the search: they vary one call,
and judge a way of computing it.
"""
