"""How events move: decoding, event time, the engine, the file runner and the worker."""
