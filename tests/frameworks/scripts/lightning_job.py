"""A Lightning model that notes the ids that it sees. As a script, a two-process fit on the shards.

Lightning starts the second process by running the script again, with WORLD_SIZE but no RANK.
"""

import gc
import json
import sys
from collections import defaultdict
from pathlib import Path

import lightning
import torch

import shardline as sl


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.trained, self.validated = defaultdict(list), defaultdict(list)

    def training_step(self, batch):
        self.trained[self.current_epoch] += batch["id"].tolist()
        return (self.weight - batch["id"]).square().mean()

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.validated[self.current_epoch] += batch["id"].tolist()

    def predict_step(self, batch):
        return batch["id"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def trainer(**arguments):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    usual = {"accelerator": "cpu", "max_epochs": 3, "enable_checkpointing": False}
    return lightning.Trainer(**quiet | usual | arguments)


def loader(shards, **arguments):
    usual = {"shuffle": 30, "workers": 0, "collate": sl.to_torch}
    return sl.Loader(shards, 8, **usual | arguments)


def main(shards):
    # One job tries every habit, since starting it is what takes the time.
    loaders = {
        "untouched": loader(shards, workers=1),
        "measured": loader(shards),
        "peeked": loader(shards),
        "endless": loader(shards, repeat=True),
    }
    result = {"len": len(loaders["measured"])}
    next(iter(loaders["peeked"]))
    next(iter(loaders["endless"]))
    for name, training in loaders.items():
        model = Recorder()
        fit = trainer(devices=2, strategy="ddp", max_steps=15 if name == "endless" else -1)
        with training, loader(shards, shuffle=False) as validation:
            fit.fit(model, training, validation)
        result[name] = [list(model.trained.values()), list(model.validated.values())]
    Path(f"result-{fit.global_rank}.json").write_text(json.dumps(result))


def leave_process_group():
    """Lightning leaves the group running, and its finished trainers hold it in cycles."""
    gc.collect()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
    leave_process_group()
