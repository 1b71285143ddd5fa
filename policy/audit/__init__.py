"""This package writes, verifies and reads audit logs."""
