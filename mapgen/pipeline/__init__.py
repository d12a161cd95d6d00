"""The commands, each in its own module, the stages that they share, and the Python API."""
