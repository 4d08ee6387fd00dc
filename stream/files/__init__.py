"""Running on files: reading them, putting their events in time order, and writing the outputs."""
