"""This layer starts, checks and moves the sessions that a program holds."""
