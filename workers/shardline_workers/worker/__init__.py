"""The worker process, which takes tasks from the broker and sends results to clients."""
