"""Works out small tensors of sizes while a function is built, so that shapes stay symbolic."""
