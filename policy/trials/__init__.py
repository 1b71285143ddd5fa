"""This layer runs a plan on some inputs, and judges its answers."""
