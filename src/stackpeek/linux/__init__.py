"""The kernel's interfaces: procfs, namespaces, and opening files under another root."""
