"""Discovery describes this machine. Each source has a file, and `assembly` combines what they found."""
