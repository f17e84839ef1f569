"""Tables of names in formats other than ELF and DWARF."""
