"""`diff` compares two policies over a fleet of saved machines and their models."""
