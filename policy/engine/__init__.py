"""The engine turns values into a decision.

It uses only the standard library, and no file, clock or environment.
"""
