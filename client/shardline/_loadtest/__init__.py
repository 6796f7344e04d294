"""The load test behind `shardline loadtest`. Clients and workers import parts of it too."""
