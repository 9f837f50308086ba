"""This machine's GPUs, driver and permissions."""
