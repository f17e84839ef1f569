"""Core files: their memory, and their notes."""
