"""The code that runs on a worker: reading shards, parsing records and transforming rows.

- Input: `listing/` finds the files, `storage/` reads their bytes, and `sources/` knows the formats.
- Parsing: `parsing/` reads the protobuf messages, `features/` decodes them into columns with the
  help of `image_decoding/`, and `inference/` guesses the features when none are given.
- Transforms: `ops/` has the built-in ones, `sequences/` has Pack and Windows, and `functions/`
  runs users' own.
- Execution: `pipeline/` chains these steps over a `chunk/` of rows, `tasks/` runs one task,
  `worker/` is the process that does so, and `supervisor/` manages those processes.
  `host_problems.py` tells which failures another host might not have.

`dataset.py` has the public Dataset, which describes all of this. `dataset_arguments.py` checks its
arguments, `browsing.py` reads one without workers, and `mix.py` combines several. `statistics/`
summarises columns, and `writing/` writes shards.
"""
