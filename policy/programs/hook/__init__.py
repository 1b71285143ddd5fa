"""This folder goes on a governed program's path, so any other module here would hide one of its own."""
