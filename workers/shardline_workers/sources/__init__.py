"""Sources: each knows where one kind of dataset keeps its records, and nothing of features."""
