"""ELF files: their headers, and the tables that lie in them."""
