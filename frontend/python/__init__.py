"""Python functions, traced to relax and `te`. `anyshape.ops` and `anyshape.te` are its faces."""
