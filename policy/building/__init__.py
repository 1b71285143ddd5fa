"""This layer builds the sessions of one plan, from their source files or from the cache."""
