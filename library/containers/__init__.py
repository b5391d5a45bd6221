"""Sequences of tensors, and optionals. The IR has neither, so each is built of plain tensors.

`sequences` has the operations, on three forms of a sequence. A `Listed` one is a Python tuple, and
`Parts` is a tensor with the places at which it is cut, so neither costs anything. Where only the
call tells what a sequence holds, it is `Buffered`: all in one buffer. `control` takes that form
through branches and loops.
"""
