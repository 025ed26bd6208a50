"""Sizes in bytes."""

MIB = 1 << 20
PAGE_SIZE = 4096
PAGES_PER_MIB = MIB // PAGE_SIZE
