"""`tune` measures a model's candidates and their options, and keeps what it found as table rows."""
