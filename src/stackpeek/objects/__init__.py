"""Address spaces, the one door to their files, and the formats of those files."""
