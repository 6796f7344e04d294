"""What runs on a worker: reading shards, parsing records and transforming rows."""
