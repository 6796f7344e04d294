"""Coverage-guided fuzzing of Shardline's own parsers. `make fuzz` builds the core and runs it."""
