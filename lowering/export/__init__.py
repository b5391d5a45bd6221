"""A compiled model as a C library: its functions, its header, and the link."""
