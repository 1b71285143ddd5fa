"""The audit log: writing, verifying and reading it."""
