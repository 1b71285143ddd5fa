"""Rule files, tables and inventories in; values or diagnostics out."""
