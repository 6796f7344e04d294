"""The code that the trainer, the broker and the workers share, and the broker itself.

- shards/: a dataset's list of files, and the ranges of records that they are cut into.
- plan/: the order of records, each rank's share of them, and the saved position.
- data/: a batch's columns, and how rows are packed for transfer.
- tasks.py: the tasks that a trainer sends to workers, and their results.
- protocol/, net/: the messages to and from the broker, and the sockets that carry them.
- broker/: the process that assigns tasks to workers.
- native/: the C extension.
- credentials.py: removes passwords and signatures from URLs that are shown or stored.
- children.py, forking.py, process.py: starting, stopping and watching processes.
- checks.py, errors.py: argument checks, and exceptions.
"""

VERSION = "0.2.0"
