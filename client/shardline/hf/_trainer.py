"""`Trainer`, which connects Loaders to the methods of transformers.Trainer.

Each method leaves other datasets to the base class.
"""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, unwrap_peft_model

from shardline_loader.errors import Refused

from .._loader import Loader
from ._evaluation import Evaluation
from ._inputs import IGNORED, InputMaker, Inputs
from ._isolation import require_isolation
from ._loaders import Batches, batch_size, copy_for_evaluation, require_every_row
from ._replacing import replacing
from ._training import Training


class Trainer(transformers.Trainer):
    """A transformers.Trainer that also takes Loaders as its datasets.

    Its checkpoints hold the training loader's state, so `resume_from_checkpoint` goes on with the
    next batch, even on another number of ranks. Evaluation scores each row exactly once. The batch
    sizes and the collate are the loaders', not those of `args` and `data_collator`.

    Args:
        train_dataset: A Loader, or any dataset that the base class takes. A Loader without a len()
            needs `max_steps`.
        eval_dataset: The same, or a dict of them. A Loader must not have repeat=True or
            last="drop". `evaluate` and `predict` take Loaders too.
        model, args, and the rest: As for transformers.Trainer.

    Example:
        >>> from shardline.hf import Trainer, causal_lm
        >>> from transformers import GPT2Config, GPT2LMHeadModel, TrainingArguments
        >>> with sl.Writer("data/train") as writer:
        ...     for length in range(2, 10):
        ...         writer.write({"tokens": np.arange(length)})
        >>> dataset = sl.Dataset("data/train-*", {"tokens": sl.VarLen("int64")})
        >>> model = GPT2LMHeadModel(GPT2Config(n_embd=8, n_layer=1, n_head=1))
        >>> with sl.Loader(dataset, 4, shuffle=True, collate=causal_lm) as loader:
        ...     args = TrainingArguments("output", num_train_epochs=3)
        ...     result = Trainer(model, args, train_dataset=loader).train()
        {'train_runtime': ...}
        >>> result.global_step
        6
    """

    _training: Training | None = None  # during train() with a Loader
    model_wrapped: Any
    _isolated: Any = None  # the model that was seen to keep documents apart

    def get_train_dataloader(self) -> Any:
        """The training batches, as the model's arguments."""
        if isinstance(self.train_dataset, Loader):
            return self._batches_of(self.train_dataset)
        return super().get_train_dataloader()

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """This rank's evaluation batches. `eval_dataset` is a dataset, or the name of one."""
        if isinstance(dataset := self._eval_dataset_for(eval_dataset), Loader):
            return self._batches_of(copy_for_evaluation(dataset))
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """This rank's batches for `predict`."""
        if isinstance(test_dataset, Loader):
            return self._batches_of(copy_for_evaluation(test_dataset))
        return super().get_test_dataloader(test_dataset)

    def num_examples(self, dataloader: Any) -> Any:
        """The rows of all ranks in one epoch."""
        batches = dataloader.batches if isinstance(dataloader, Evaluation) else dataloader
        if isinstance(batches, Batches):
            return batches.epoch_rows()
        return super().num_examples(dataloader)

    def _validate_args(self) -> None:
        super()._validate_args()
        named = isinstance(self.eval_dataset, dict)
        for_evaluation = list(self.eval_dataset.values()) if named else [self.eval_dataset]
        for dataset in for_evaluation:
            if isinstance(dataset, Loader):
                require_every_row(dataset)
        if isinstance(self.train_dataset, Loader) and self.args.auto_find_batch_size:
            raise Refused("auto_find_batch_size can't change a Loader's batch size. Leave it out.")
        if (
            any(isinstance(dataset, Loader) for dataset in (self.train_dataset, *for_evaluation))
            and self.data_collator is not transformers.default_data_collator
            and not isinstance(self.data_collator, transformers.DataCollatorWithPadding)
        ):
            warnings.warn(
                "data_collator is not called on a Loader's batches. Use the Loader's collate=.",
                stacklevel=3,
            )

    def _batches_of(self, loader: Loader) -> Batches:
        args = self.args
        maker = InputMaker(
            self._bare_model(), self.label_names, args.remove_unused_columns, args.device
        )
        return Batches(loader, maker)

    def _bare_model(self) -> Any:
        return unwrap_peft_model(
            self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
        )

    def _data_parallel_size(self) -> int:
        sharing = self.get_tp_size() * self.get_cp_size() * self.get_sp_size()
        return int(self.args.world_size // sharing)

    def _check_isolation(self, model: Any, inputs: Inputs) -> None:
        if inputs.flattened and self._isolated is not self.model:
            require_isolation(model, self._bare_model(), inputs.keys(), self.args)
            self._isolated = self.model

    # Training

    def _inner_training_loop(self, *arguments: Any, **named: Any) -> Any:
        if not isinstance(self.train_dataset, Loader):
            return super()._inner_training_loop(*arguments, **named)
        batches, checkpoint = self._batches_of(self.train_dataset), named["resume_from_checkpoint"]
        training = Training(batches, self.args, self._data_parallel_size(), checkpoint)
        self._allow_ddp()
        per_device = max(1, batches.batch_size // max(1, self.args.n_gpu))
        with (
            replacing(self, _training=training, _train_batch_size=batches.batch_size),
            replacing(self.args, per_device_train_batch_size=per_device),
        ):
            return super()._inner_training_loop(*arguments, **named)

    def _allow_ddp(self) -> None:
        """Accelerate marks an evaluated model as prepared, and then never wraps it in DDP.

        After `evaluate()` and then `train()`, each rank would train a model of its own.
        """
        ddp = torch.nn.parallel.DistributedDataParallel
        if self.accelerator.distributed_type.startswith("MULTI_") and not any(
            isinstance(module, ddp) for module in self.model_wrapped.modules()
        ):
            self.model._is_accelerate_prepared = False
            self.model_wrapped = self.model

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """The run's numbers of epochs and steps, counted from the loader's position."""
        values = super().set_initial_training_values(args, dataloader)
        if (training := self._training) is None:
            return values
        epochs, *others, last_step = values
        if schedule := training.schedule:
            if args.max_steps < 0:
                last_step = schedule.last_step(args.num_train_epochs)
            epochs = schedule.epochs_until(last_step)
        return (epochs if training.step < last_step else training.epoch), *others, last_step

    def _init_training_state(self, *arguments: Any, **named: Any) -> Any:
        """Returns the first epoch, and the batches that it has had."""
        start = super()._init_training_state(*arguments, **named)
        if (training := self._training) is None:
            return start
        self.state.train_batch_size = training.batches.batch_size
        if not training.step or self.args.ignore_data_skip:
            return training.epoch, 0
        if training.batches.endless:
            return training.epoch, training.step * self.args.gradient_accumulation_steps
        return training.epoch, training.schedule.skipped if training.schedule else 0

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """A Loader skips nothing, since its state has been restored."""
        if self._training is not None:
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def _run_epoch(self, **named: Any) -> None:
        if (training := self._training) is not None:
            training.begin_epoch(named["epoch"])
            if (schedule := training.schedule) and named["epoch"] == schedule.epoch:
                batches = named["steps_trained_in_current_epoch"] + schedule.left
                named["steps_in_epoch"] = batches
                named["num_update_steps_per_epoch"] = schedule.steps_for(batches)
        super()._run_epoch(**named)

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: Any
    ) -> Any:
        """The batches of one optimizer step, and the number of their labels."""
        if self._training is None:
            return super().get_batch_samples(epoch_iterator, num_batches, device)
        taken = self._training.fetch(epoch_iterator, num_batches, self.state.global_step)
        if not taken:  # without a len(), the base class would ask again until max_steps
            self.control.should_epoch_stop = True
        counted = [inputs if inputs.rows else _without_labels(inputs) for inputs in taken]
        return taken, self._get_num_items_in_batch(counted, device)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        """One batch's forward and backward pass. A batch of only padding has no gradient."""
        if not isinstance(inputs, Inputs):
            return super().training_step(model, inputs, num_items_in_batch)
        self._check_isolation(model, inputs)
        compute_loss = self.compute_loss

        def no_loss(*arguments: Any, **named: Any) -> Any:
            return compute_loss(*arguments, **named).nan_to_num() * 0

        with nullcontext() if inputs.rows else replacing(self, compute_loss=no_loss):
            return super().training_step(model, inputs, num_items_in_batch)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        # The state goes first, since the base class uploads the folder and deletes older ones.
        if self._training is not None:
            step = self.state.global_step
            folder = Path(self._get_output_dir(trial), f"{PREFIX_CHECKPOINT_DIR}-{step}")
            self._training.save(folder, step)
        super()._save_checkpoint(model, trial)

    def _finalize_training(self, trial: Any, num_train_samples: float, start_time: float) -> Any:
        if (training := self._training) is not None:
            # The base class multiplies this by the share of the steps that were taken in this run.
            steps = max(1, self.state.global_step - training.step)
            num_train_samples = training.rows_of_all_ranks() * self.state.max_steps / steps
        return super()._finalize_training(trial, num_train_samples, start_time)

    # Evaluation

    def evaluate(self, eval_dataset: Any = None, *arguments: Any, **named: Any) -> Any:
        """As in the base class. `eval_dataset` may be a Loader, or a dict with Loaders."""
        with self._eval_batch_size_of(self._eval_dataset_for(eval_dataset)):
            return super().evaluate(eval_dataset, *arguments, **named)

    def predict(self, test_dataset: Any, *arguments: Any, **named: Any) -> Any:
        """As in the base class. A Loader without shuffle gives predictions in the files' order."""
        with self._eval_batch_size_of(test_dataset):
            return super().predict(test_dataset, *arguments, **named)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """The loop of `evaluate` and `predict`."""
        settings = description, prediction_loss_only, ignore_keys, metric_key_prefix
        if not isinstance(dataloader, Batches):
            return super().evaluation_loop(dataloader, *settings)
        keeps = description == "Prediction" or not self.args.batch_eval_metrics
        parts, predict = self._data_parallel_size(), self.prediction_step
        evaluation = Evaluation(self, dataloader, parts, self._count_labels, keeps)

        def record(model: Any, inputs: Inputs, *arguments: Any, **named: Any) -> Any:
            self._check_isolation(model, inputs)
            evaluation.record(inputs, *predict(model, inputs, *arguments, **named))
            return None, None, None

        # The base class prepares the model and calls the callbacks, and gets nothing to gather.
        # Each loss is then a mean over this rank's batch alone.
        with (
            dataloader.loader,
            replacing(
                self,
                prediction_step=record,
                gather_function=lambda inputs: inputs[:0],
                _get_num_items_in_batch=lambda batches, _: self._count_labels(*batches),
            ),
            replacing(self.args, average_tokens_across_devices=False),
        ):
            base = super().evaluation_loop(evaluation, *settings)
        output = evaluation.output(metric_key_prefix)
        return output._replace(metrics=output.metrics | base.metrics)

    def _eval_dataset_for(self, given: Any) -> Any:
        if isinstance(given, str):
            return self.eval_dataset[given]
        return self.eval_dataset if given is None else given

    def _eval_batch_size_of(self, dataset: Any) -> AbstractContextManager[None]:
        """The base class logs the batch size of `args`, and derives the steps from it."""
        if not isinstance(dataset, Loader):
            return nullcontext()
        per_device = max(1, batch_size(dataset) // max(1, self.args.n_gpu))
        return replacing(self.args, per_device_eval_batch_size=per_device)

    def _count_labels(self, inputs: Any) -> Any:
        """How many labels a batch's loss is the mean of, or None if it has no "labels"."""
        labels = inputs.get("shift_labels", inputs.get("labels"))
        if not torch.is_tensor(labels):
            return None
        causal = type(self._bare_model()).__name__ in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()
        if (causal or self._loss_shifts_labels) and "shift_labels" not in inputs:
            labels = labels[..., 1:]
        return labels.ne(IGNORED).sum().to(self.args.device)


def _without_labels(inputs: Inputs) -> dict[str, Any]:
    """A batch that adds nothing to Transformers' count of labels."""
    names = inputs.keys() & {"labels", "shift_labels"}
    return inputs | {name: inputs[name][:0] for name in names if torch.is_tensor(inputs[name])}
