"""`install`, `run` and `exec` put a program that builds its own sessions under a policy."""
