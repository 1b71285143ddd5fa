"""The pure core: values in, a decision out. Standard library only; no file, clock or environment."""
