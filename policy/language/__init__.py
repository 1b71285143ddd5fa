"""This layer turns rule files, tables and inventories into values, or into diagnostics."""
