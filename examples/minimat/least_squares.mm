% Fits A * x to b by gradient descent, for any number of rows and columns.
input A[rows, columns]
input b[rows]
input rate

target = A' * b
x = 0 * target
repeat 100 * columns: x = x - rate * (A' * A * x - target)

error = A * x - b
output x, sqrt(error' * error)
