"""Debug information that lies outside a binary, and how it is found."""
