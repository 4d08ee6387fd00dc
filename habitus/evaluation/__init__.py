"""Each model beside its baselines, on the user's own events."""
