"""Trains a small GPT on a mix of packed texts, and resumes on any number of ranks."""

import os
import random
import shutil
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import click

import shardline as sl

try:
    import torch
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp

    # DistributedDataParallel imports this. If a process group exists by then, the module keeps it
    # for good, and the group's threads can abort the process as Python shuts down.
    import torch.distributed.nn
    from torch import nn
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
except ImportError as error:
    sys.exit(f"This example needs PyTorch ({error}). Run: pip install torch")

END = 256  # the token after each document; the others are bytes
WIDTH, HEADS, LAYERS = 64, 4, 2


def sums() -> Iterator[str]:
    rng = random.Random(0)
    for _ in range(20_000):
        terms = rng.choices(range(10), k=rng.randint(2, 12))
        yield f"{' + '.join(map(str, terms))} = {sum(terms)}"


def alphabets() -> Iterator[str]:
    rng = random.Random(0)
    for _ in range(5_000):
        first = rng.randrange(26)
        yield " ".join(chr(ord("a") + (first + n) % 26) for n in range(rng.randint(3, 100)))


def paragraphs(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8", errors="replace") as lines:
        yield from ("".join(run) for blank, run in groupby(lines, str.isspace) if not blank)


def tokenize(row: dict[str, Any]) -> dict[str, Any]:
    return {"tokens": [*row["text"].encode(), END]}


def prepare(folder: Path, name: str, documents: Iterable[str], workers: int | None) -> None:
    """Write shards of text, and then of tokens. A restart finds the tokens, and skips this."""
    if any((folder / name).glob("tokens-*")):
        return
    with sl.Writer(folder / name / "text") as writer:
        for document in documents:
            writer.write({"text": document})
    tokenized = sl.Dataset(
        folder / name / "text",
        {"text": sl.Fixed("str")},
        transform=tokenize,
        outputs={"tokens": sl.VarLen("int32")},
    )
    sl.save(tokenized, folder / name / "tokens", workers=workers)


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        # Each is (rows, heads, length, width / heads).
        query, key, value = self.project(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heads = nn.functional.scaled_dot_product_attention(query, key, value, mask[:, None])
        x = x + self.merge(heads.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):  # type: ignore[misc]
    def __init__(self, length: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(END + 1, WIDTH), nn.Embedding(length, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, END + 1))

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        """The mean loss of predicting each token from those before it in its own document."""
        tokens, segments = batch["tokens"].long(), batch["segment_ids"]
        mask = (segments[:, :, None] == segments[:, None, :]).tril()
        x = self.tokens(tokens) + self.positions(batch["positions"])
        for block in self.blocks:
            x = block(x, mask)
        # The position is 0 at a document's first token and on padding, and neither is predicted.
        scored = batch["positions"][:, 1:] > 0
        logits = self.head(x[:, :-1]).transpose(1, 2)
        losses = nn.functional.cross_entropy(logits, tokens[:, 1:], reduction="none")
        return (losses * scored).sum() / scored.sum().clamp(min=1)


class Checkpoints:
    """Keeps the newest checkpoint, in a folder that is named after its step."""

    def __init__(self, folder: Path, model: nn.Module, optimizer: Any, loader: sl.Loader) -> None:
        self.folder, self.model, self.optimizer, self.loader = folder, model, optimizer, loader

    def save(self, step: int) -> None:
        dcp.save(self._state(), checkpoint_id=self.folder / str(step))
        if dist.get_rank() == 0:
            for older in self._steps()[:-1]:
                shutil.rmtree(self.folder / str(older))

    def restore(self) -> int:
        """Return the checkpoint's step, or 0 if there is none."""
        if not (steps := self._steps()):
            return 0
        dcp.load(state := self._state(), checkpoint_id=self.folder / str(steps[-1]))
        set_state_dict(
            self.model,
            self.optimizer,
            model_state_dict=state["model"],
            optim_state_dict=state["optimizer"],
        )
        return steps[-1]

    def _state(self) -> dict[str, Any]:
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optimizer": optimizer, "loader": self.loader}

    def _steps(self) -> list[int]:
        """The metadata is written last, so a checkpoint that has it is complete."""
        return sorted(int(path.parent.name) for path in self.folder.glob("*/.metadata"))


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def join_job() -> torch.device:
    """Start the process group, and return this rank's device."""
    if torch.cuda.device_count() < int(os.environ["LOCAL_WORLD_SIZE"]):
        dist.init_process_group("gloo")
        return torch.device("cpu")
    torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    dist.init_process_group("nccl", device_id=device)
    return device


def train(loader: sl.Loader, model: GPT, folder: Path, steps: int, save_every: int) -> None:
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
    checkpoints = Checkpoints(folder, model, optimizer, loader)
    done = checkpoints.restore()
    say(f"starting after step {done:,}, with a world size of {loader.world_size}")
    # The steps come first, so that zip takes no batch after the last one.
    for step, batch in zip(range(done + 1, steps + 1), loader, strict=False):
        loss = parallel(batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % save_every == 0 or step == steps:
            checkpoints.save(step)
            say(f"step {step:,}: loss {loss.item():.3f}")


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--text",
    "texts",
    multiple=True,
    type=(click.Path(exists=True, dir_okay=False, path_type=Path), click.FloatRange(0)),
    metavar="FILE WEIGHT",
    help="A text with blank lines between its documents, and its share of the tokens. Repeatable.",
)
@click.option("--steps", default=500, type=click.IntRange(1), help="In all, over every restart.")
@click.option("--length", default=128, type=click.IntRange(2), help="Tokens in a row.")
@click.option("--batch-size", default=8, type=click.IntRange(1), help="Rows for each rank.")
@click.option("--save-every", default=100, type=click.IntRange(1), help="Steps.")
@click.option("--workers", type=click.IntRange(0), help="For each rank; by default its CPUs.")
def main(
    folder: Path,
    texts: tuple[tuple[Path, float], ...],
    steps: int,
    length: int,
    batch_size: int,
    save_every: int,
    workers: int | None,
) -> None:
    """Train on your texts, or on generated ones. FOLDER gets the shards and the checkpoints.

    Start it with torchrun. Stop it whenever you like, and start it again, with as many processes
    or with another number. The weights may change too. It uses GPUs if each process can have one.
    """
    sources = {path.name: (paragraphs(path), weight) for path, weight in texts}
    if len(sources) < len(texts):
        raise click.UsageError("shards are named after their texts, so the file names must differ")
    sources = sources or {"sums": (sums(), 1), "alphabets": (alphabets(), 3)}
    if not dist.is_torchelastic_launched():
        raise click.UsageError(f"start it as: torchrun --nproc-per-node 2 {sys.argv[0]} ...")
    device, shards = join_job(), folder / "shards"
    if dist.get_rank() == 0:
        for name, (documents, _) in sources.items():
            prepare(shards, name, documents, workers)
    dist.barrier()

    pack = sl.Pack("tokens", length, split=True)
    mix = sl.Mix(
        [
            (sl.Dataset(shards / name / "tokens", transform=pack), weight)
            for name, (_, weight) in sources.items()
        ]
    )
    torch.manual_seed(0)
    with sl.Loader(
        mix, batch_size, shuffle=10_000, repeat=True, workers=workers, device=device
    ) as loader:
        train(loader, GPT(length).to(device), folder / "checkpoints", steps, save_every)
    dist.destroy_process_group()


if __name__ == "__main__":
    try:
        main()
    except sl.Error as error:
        sys.exit(f"Error: {error}")
