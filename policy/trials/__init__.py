"""Running a plan on some inputs, and judging its answers."""
