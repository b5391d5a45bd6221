"""The LLVM emitter: host functions, kernels and the native code that supports them."""
