"""`causal_lm`, which turns packed or ragged tokens into Transformers' padding-free form."""

from collections.abc import Mapping
from typing import Any

import torch

from shardline_loader.data import Ragged
from shardline_loader.errors import Refused, printable

from ._inputs import IGNORED, without_padding_rows


def causal_lm(batch: Mapping[str, Any], *, column: str | None = None) -> dict[str, Any]:
    """Join a batch's documents into one row without padding, for a causal language model.

    Pass it as a Loader's `collate`. The result has int64 tensors "input_ids", "position_ids" and
    "labels" of shape [1, tokens], and the documents' boundaries for FlashAttention. It also has
    `use_cache=False`, because a model with a cache lets the documents attend to each other.

    Args:
        batch: A batch from `sl.Pack`, or one whose tokens are a Ragged with a document in each row.
            Its "labels" are kept, and default to the tokens. Each document's first label becomes
            -100. Other columns, and rows whose "_valid" is false, are left out.
        column: The name of the token column; by default "input_ids", or else "tokens". Set it with
            `functools.partial`.

    Example:
        >>> from shardline.hf import causal_lm
        >>> inputs = causal_lm({"tokens": sl.Ragged(np.arange(1, 6), np.array([0, 3, 5]))})
        >>> inputs["position_ids"]
        tensor([[0, 1, 2, 0, 1]])
        >>> inputs["labels"]
        tensor([[-100,    2,    3, -100,    5]])
    """
    name = _token_column(batch, column)
    used = batch.keys() & {name, "labels", "segment_ids", "positions", "_valid"}
    batch = without_padding_rows({one: batch[one] for one in used})
    if "labels" in batch and _row_lengths(batch["labels"]) != _row_lengths(batch[name]):
        raise Refused(
            f"'labels' must have one label for each token of {name!r}. Pack the two together, as "
            f"in sl.Pack([{name!r}, 'labels'], ...), or leave 'labels' out to predict every token."
        )
    flatten = _flatten_ragged if isinstance(batch[name], Ragged) else _flatten_packed
    tokens, labels, positions = flatten(batch, name, "labels" if "labels" in batch else name)
    if not len(tokens):  # a rank must take its step even so, and a model needs a token for that
        tokens = labels = positions = tokens.new_zeros(1)
    first = positions == 0
    bounds = torch.cat([first.nonzero()[:, 0], positions.new_tensor([len(tokens)])]).int()
    longest = int(bounds.diff().max())
    return {
        "input_ids": tokens[None],
        "labels": labels.masked_fill(first, IGNORED)[None],
        "position_ids": positions[None],
        "cu_seq_lens_q": bounds,
        "cu_seq_lens_k": bounds,
        "max_length_q": longest,
        "max_length_k": longest,
        "use_cache": False,
    }


def _token_column(batch: Mapping[str, Any], column: str | None) -> str:
    wanted = ("input_ids", "tokens") if column is None else (column,)
    for name in wanted:
        if name in batch:
            return name
    raise Refused(
        f"causal_lm needs the column {' or '.join(map(repr, wanted))}, and the batch has "
        f"{printable(str(list(batch)))}. Name the tokens' column with "
        "collate=functools.partial(causal_lm, column=NAME)."
    )


def _row_lengths(column: Any) -> Any:
    """Equal for two columns only if they are of one kind, and their items line up."""
    return column.lengths.tolist() if isinstance(column, Ragged) else tuple(column.shape)


def _flatten_ragged(batch: Mapping[str, Any], *names: str) -> list[Any]:
    """The items of the named columns, and then each item's position in its document."""
    ragged = [batch[name] for name in names]
    flat = [
        _integers(name, one.values, 1)[int(one.offsets[0]) : int(one.offsets[-1])]
        for name, one in zip(names, ragged, strict=True)
    ]
    lengths = torch.as_tensor(ragged[0].lengths, device=flat[0].device).long()
    starts = (lengths.cumsum(0) - lengths).repeat_interleave(lengths)
    return [*flat, torch.arange(len(starts), device=starts.device) - starts]


def _flatten_packed(batch: Mapping[str, Any], *names: str) -> list[Any]:
    """As `_flatten_ragged`."""
    if not batch.keys() >= {"segment_ids", "positions"}:
        raise Refused(
            f"causal_lm can't tell the tokens of {names[0]!r} from padding, since the batch has no "
            "'segment_ids' and 'positions'. Use sl.Pack, or read the column with sl.VarLen and "
            "no pad=."
        )
    real = torch.as_tensor(batch["segment_ids"]) != 0
    return [_integers(name, batch[name], 2)[real] for name in (*names, "positions")]


def _integers(name: str, values: Any, axes: int) -> Any:
    if "int" not in str(values.dtype) or values.ndim != axes:
        raise Refused(
            f"causal_lm needs one integer for each token, and {name!r} holds {values.dtype} of "
            f"shape {tuple(values.shape)}. Tokenize text in a transform."
        )
    return torch.as_tensor(values).long()
