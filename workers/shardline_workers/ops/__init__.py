"""Transforms. Each is an Op: a chunk in, a chunk out."""
