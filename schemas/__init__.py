"""JSON Schemas of every file that ortpolicy reads or writes, generated from its types."""
