"""What the IR is. Each dialect is importable on its own; `registry` lists them all."""
