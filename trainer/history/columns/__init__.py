"""Stage 3: decides which columns hold readings, and extracts them as `Series`."""
