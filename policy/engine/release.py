"""This says which release this is."""

VERSION = "0.2.0"
