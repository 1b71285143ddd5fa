"""Limits on input, all far above real use. docs/security.md states them."""

DOCUMENT_BYTES = 4 * 2**20
TABLE_BYTES = 256 * 2**20
TABLE_ROWS = 2_000_000
NESTING = 64
YAML_VALUES = 200_000  # counted with aliases expanded
RULE_FILES = 1_000
INCLUDE_DEPTH = 32
CANDIDATES = 20_000
DIAGNOSTICS = 100
