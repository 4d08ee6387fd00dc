"""The one engine: readers that fold journal records into state and outputs."""
