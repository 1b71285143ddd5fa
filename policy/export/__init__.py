"""This package writes plans and tables in the formats of other tools, one format a file."""
