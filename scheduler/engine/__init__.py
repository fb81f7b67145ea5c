"""The queue and the scheduling cycle. Synchronous and without I/O: changes and the time go in, decisions come out."""
