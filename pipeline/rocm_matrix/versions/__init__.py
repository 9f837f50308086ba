"""Version tags, ROCm releases, pins, companion pairing and environment markers."""
