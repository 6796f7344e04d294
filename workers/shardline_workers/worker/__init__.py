"""The worker process, which takes tasks from the broker and sends results to clients.

`runner.py` handles the messages, without sockets, and `main_loop.py` connects it to the network.
The code that executes a task is in `shardline_workers.tasks`.
"""
