"""The cluster in memory, as columns and incrementally maintained indexes. It does no I/O and makes no decisions."""
