"""The builder, and every tensor function, with one family to a file.

A function takes and gives `Value`s, and emits through `build`, the builder that is in use. It
raises `VerifyException` for operands that can never fit, and the front end says where.
"""
