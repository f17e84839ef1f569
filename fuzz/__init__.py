"""Fuzzing the parsers, and running the core under sanitizers. See docs/fuzzing.md."""

TARGETS = ("go", "gsym", "breakpad", "perf_map", "cfi", "core", "elf", "dwarf", "frames")
