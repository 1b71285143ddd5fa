"""Built-in policies and the catalog of execution providers."""
