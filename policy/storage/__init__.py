"""Reading and writing files, and the user's cache folder."""
