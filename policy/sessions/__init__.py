"""The life of the sessions that a program holds: their start, their checks and their moves."""
