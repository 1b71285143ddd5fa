"""What teams do with a policy besides applying it: check, test, compare, tune and export."""
