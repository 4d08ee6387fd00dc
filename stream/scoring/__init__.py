"""The HUBS job. It reads committed state, and writes only to scopes of its own.

`train`, `score` and what they alone use need the train extra. Reading its results does not.
"""
