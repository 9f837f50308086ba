"""The parts of the start-up hook. They are copied into an environment, and so need only the standard library."""
