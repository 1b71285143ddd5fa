"""Each public function wires the layers before it together, and imports only what it needs."""
