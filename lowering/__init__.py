"""From one level to the next, down to LLVM IR."""
