"""The higher-order dependency network: building it, analysing it and walking on it."""
