"""This layer reads and writes files, and keeps the user's cache folder."""
