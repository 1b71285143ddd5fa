"""`ortpolicy check` validates a policy, and finds what is valid but cannot have been meant."""
