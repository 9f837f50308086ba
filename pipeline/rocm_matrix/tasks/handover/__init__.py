"""Handing a tested wheel set over to a user's environment, with its pins and settings, and with a way back."""
