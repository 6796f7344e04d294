"""Two ranks under torchrun: a Loader given to Accelerate and to transformers.Trainer."""

import torch
from accelerate import Accelerator
from scenarios import new_loader, outcome, report, steps
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments

import shardline as sl
from shardline import hf


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(1, 1), []

    def forward(self, id):
        self.seen.append(id.flatten().tolist())
        return {"loss": self.layer(id.float().view(-1, 1)).mean()}


def first(batches):
    return batches[0]


def train(trainer_class, dispatch):
    arguments = TrainingArguments(
        "output",
        use_cpu=True,
        ddp_backend="gloo",
        num_train_epochs=2,
        per_device_train_batch_size=1,
        report_to=[],
        save_strategy="no",
        disable_tqdm=True,
        accelerator_config={"dispatch_batches": dispatch},
    )
    model, loader = Model(), new_loader(collate=sl.to_torch)
    trainer_class(model, arguments, train_dataset=loader, data_collator=first).train()
    return model.seen


def prepared(dispatch, wrap):
    accelerator = Accelerator(cpu=True)
    accelerator.dataloader_config.dispatch_batches = dispatch
    return steps(accelerator.prepare(wrap(new_loader(collate=sl.to_torch))))


def main():
    results = {"subclass": train(hf.Trainer, None), "bare": prepared(None, lambda one: one)}
    for dispatch in (True, False):
        results[f"trainer, dispatch={dispatch}"] = outcome(train, Trainer, dispatch)
        results[f"wrapped, dispatch={dispatch}"] = outcome(
            prepared, dispatch, lambda one: DataLoader(one, batch_size=1, collate_fn=first)
        )
    report(torch.distributed.get_rank(), results)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
