"""From this machine to an Inventory. Sources probe, one a file; `assembly` only combines what they found."""
