"""Programs that a Python with real torch runs for the tests of workarounds."""
