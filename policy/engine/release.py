"""The release's number is kept here, where every layer can read it."""

VERSION = "0.2.0"
