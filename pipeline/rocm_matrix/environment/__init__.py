"""The only code that reads or changes a user's environment: its packages, settings and pins, and the way back."""
