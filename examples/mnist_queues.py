"""The pipeline of mnist.py as TensorFlow 1 had it: a queue of file names, a reader and threads."""

import sys
from collections.abc import Callable
from pathlib import Path

import click

import shardline as sl
from network import Batch, Network
from shardline import tf1

FEATURES = {"image_raw": sl.Fixed("bytes"), "label": sl.Fixed("int64")}


def examples(pattern: Path, num_epochs: int | None) -> Callable[[], Batch]:
    """Where TensorFlow had tensors, there is a function that gives the next example."""
    filenames = tf1.string_input_producer(tf1.match_filenames_once(pattern), num_epochs)
    reader = tf1.TFRecordReader()

    def next_example() -> Batch:
        _key, value = reader.read(filenames)
        row = tf1.parse_single_example(value, FEATURES)
        image = tf1.decode_raw(row["image_raw"], "uint8").astype("float32")
        return {"image": image / 255 - 0.5, "label": row["label"]}

    return next_example


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--steps", default=5_000, type=click.IntRange(1), help="Batches to train on.")
@click.option("--batch-size", default=100, type=click.IntRange(1), help="Rows in a batch.")
@click.option("--buffer", default=10_000, type=click.IntRange(0), help="min_after_dequeue.")
def main(folder: Path, steps: int, batch_size: int, buffer: int) -> None:
    """Train on the shards that mnist_to_shards.py wrote to FOLDER."""
    train, test = examples(folder / "train-*", None), examples(folder / "test-*", num_epochs=1)
    next_train = tf1.shuffle_batch(
        train, batch_size, capacity=buffer + 3 * batch_size, min_after_dequeue=buffer
    )
    next_test = tf1.batch(test, batch_size, allow_smaller_final_batch=True)
    network, test_batches = Network(28 * 28, rate=0.01, seed=0), []

    coord = tf1.Coordinator()
    threads = tf1.start_queue_runners(coord=coord)
    try:
        for step in range(1, steps + 1):
            loss = network.learn(next_train())
            if step % 500 == 0:
                print(f"step {step:,}: loss {loss:.3f}")
        while True:
            test_batches.append(next_test())
    except tf1.OutOfRangeError:
        pass  # the test set's one epoch is over
    finally:
        coord.request_stop()
        coord.join(threads)  # raises the error of any thread
    print(f"test accuracy {network.accuracy(test_batches):.2%}")


if __name__ == "__main__":
    try:
        main()
    except sl.Error as error:
        sys.exit(f"Error: {error}")
