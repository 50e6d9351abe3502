"""Turns packed rows into the arguments of a transformers model, so that each document is computed as if it were alone.

This matches transformers 5.18, where the attention implementations find the documents in two ways:

- Eager, SDPA and flex attention start a new document wherever `position_ids` restart. They do so only if the model gets
  no `attention_mask` and makes no cache, hence `use_cache=False`.
- Flash attention reads `position_ids` only in a batch of one row. Otherwise it needs `cu_seq_lens_q` and the like.

Each implementation ignores what is meant for the others. A 4D mask is no better choice: it is quadratic, it must have
the model's dtype, and it replaces the model's own mask, sliding window included.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.columns.batches import collate
from bale.runtime.extras import require
from bale.values.tensors import is_tensor, tensor_to_array

_IGNORED_LABEL = -100
# The names that Megatron, TRL and `apply_chat_template` give to a loss mask.
_LOSS_MASKS = ("loss_mask", "completion_mask", "assistant_masks")


def causal_lm(
    batch: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    field: str,
    *,
    loss_mask: str | Sequence[str] = (),
    unpack: bool = False,
) -> dict[str, Any]:
    """Convert a batch of packed rows to the arguments of a transformers causal language model.

    Labels are -100 at padding and at each document's first token. They are not shifted, because the model does that.

    Args:
        batch: A batch of a `pack` view, as arrays or tensors, or a list of its records, as a collator receives. If the
            batch has the field `labels`, those labels replace the tokens as targets.
        field: The field that holds the tokens.
        loss_mask: Fields that are 0 or False for the tokens, or whole rows, that the loss should leave out. The fields
            `loss_mask`, `completion_mask` and `assistant_masks` apply without being named.
        unpack: Give each document a padded row of its own. Pass True unless `supports_packing(model)` is true.

    Returns:
        The int64 tensors `input_ids`, `position_ids` and `labels`, and the arguments that keep attention inside each
        document. Call the model as `model(**arguments)`.

    Examples:
        >>> from bale.integrations.huggingface import causal_lm
        >>> rows = bale.as_dataset([{"tokens": [5, 6]}, {"tokens": [7, 8, 9]}]).pack("tokens", 6)
        >>> arguments = causal_lm(next(rows.batches(1)), "tokens")
        >>> arguments["labels"].tolist()
        [[-100, 6, -100, 8, 9, -100]]
    """
    torch = require("torch", "torch", "causal_lm")
    columns = batch if isinstance(batch, Mapping) else collate(batch)
    if not isinstance(columns, Mapping) or "segment_ids" not in columns:
        raise ValueError(
            "causal_lm needs the segment_ids of rows from Dataset.pack, and this batch has none. "
            "With a Trainer, pass remove_unused_columns=False in its arguments"
        )
    segments = _array(columns, "segment_ids")
    if segments.ndim != 2:
        raise ValueError(f"causal_lm needs a batch of rows, but segment_ids has shape {segments.shape}. Pass [row]")
    tokens = _integers(columns, field, segments.shape)
    labels = _integers(columns, "labels" if "labels" in columns else field, segments.shape)

    is_first = np.ones(segments.shape, bool)
    is_first[:, 1:] = segments[:, 1:] != segments[:, :-1]
    # The runs of equal segment ids in the flattened batch. A row's padding is one run.
    bounds = np.append(np.flatnonzero(is_first), segments.size)
    lengths = np.diff(bounds)
    is_real = segments != 0
    positions = (np.arange(segments.size) - np.repeat(bounds[:-1], lengths)).reshape(segments.shape) * is_real
    labels[is_first | ~is_real | ~_counts_in_loss(columns, loss_mask, segments.shape)] = _IGNORED_LABEL
    _check_last_labels(tokens, labels, bounds[1:] - 1, field)

    if unpack:
        arguments = _unpacked(tokens[is_real], labels[is_real], lengths[is_real[is_first]])
    else:
        arguments = {"input_ids": tokens, "position_ids": positions, "labels": labels}
        arguments |= dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), bounds.astype(np.int32))
        arguments |= dict.fromkeys(("max_length_q", "max_length_k"), int(lengths.max(initial=0)))
    device = columns[field].device if is_tensor(columns[field]) else "cpu"
    return {
        name: torch.from_numpy(value).to(device) if isinstance(value, np.ndarray) else value
        for name, value in arguments.items()
    } | {"use_cache": False}


def _array(columns: Mapping[str, Any], name: str) -> Array:
    """Return the column at a field path as a NumPy array."""
    column: Any = columns
    for key in [name] if name in columns else name.split("/"):
        if not isinstance(column, Mapping) or key not in column:
            raise ValueError(f"The batch has no field {name!r}. Its fields are {', '.join(map(str, columns))}")
        column = column[key]
    return tensor_to_array(column.cpu()) if is_tensor(column) else np.asarray(column)


def _integers(columns: Mapping[str, Any], name: str, shape: tuple[int, ...]) -> Array:
    """Return an int64 copy of a column that has one integer for each token."""
    values = _array(columns, name)
    if values.dtype.kind not in "iu" or values.shape != shape:
        raise ValueError(
            f"The field {name!r} must hold an integer for each token, in shape {shape}, "
            f"but it is {values.dtype} in shape {values.shape}"
        )
    return values.astype(np.int64)


def _counts_in_loss(columns: Mapping[str, Any], named: str | Sequence[str], shape: tuple[int, ...]) -> Array:
    """Return whether every loss mask keeps each token."""
    names = [named] if isinstance(named, str) else list(named)
    names += [name for name in _LOSS_MASKS if name in columns]
    for name, column in columns.items():
        # The Loader's `mask=` adds a bool for each row.
        is_row_mask = getattr(column, "ndim", 0) == 1 and str(column.dtype).endswith("bool")
        if (is_row_mask or "mask" in str(name)) and name not in (*names, "attention_mask"):
            raise ValueError(f"The field {name!r} may be a loss mask. Pass loss_mask={name!r}, or drop the field")
    counts = np.ones(shape, bool)
    for name in names:
        mask = _array(columns, name)
        if mask.shape not in (shape, shape[:1]) or not ((mask == 0) | (mask == 1)).all():
            raise ValueError(f"The loss mask {name!r} must hold a 0 or a 1 for each token, or for each row")
        counts &= (mask == 1).reshape(len(mask), -1)
    return counts


def _check_last_labels(tokens: Array, labels: Array, ends: Array, field: str) -> None:
    """Refuse labels that `pack` ended with its default of 0, which would teach the model a wrong end of text."""
    differing = np.flatnonzero((labels != tokens) & (labels != _IGNORED_LABEL))
    if len(differing) and not labels.flat[differing].any() and np.isin(differing, ends).all():
        eos = int(tokens.flat[differing[0]])
        wanted = {field: eos, "labels": eos}
        raise ValueError(f"Documents end with the token {eos} but the label 0. Pass eos={wanted} to pack")


def _unpacked(tokens: Array, labels: Array, lengths: Array) -> dict[str, Any]:
    """Return the arguments for documents of these lengths, with one in each row."""
    is_real = np.arange(lengths.max(initial=0)) < lengths[:, None]
    padded_tokens, padded_labels = np.zeros(is_real.shape, np.int64), np.full(is_real.shape, _IGNORED_LABEL, np.int64)
    padded_tokens[is_real], padded_labels[is_real] = tokens, labels
    return {"input_ids": padded_tokens, "attention_mask": is_real.astype(np.int64), "labels": padded_labels}


def supports_packing(model: Any) -> bool:
    """Return whether a model keeps the documents of a packed row apart, given the arguments from `causal_lm`.

    This runs the model forward and backward on 16 tokens, and checks that no gradient flows from one document to
    another. The model's weights, gradients and mode stay unchanged. Call it before wrapping the model for several
    devices.

    Args:
        model: A transformers causal language model, with the attention implementation that training will use.

    Examples:
        >>> from functools import partial
        >>> from bale.integrations.huggingface import causal_lm, supports_packing
        >>> collator = partial(causal_lm, field="tokens", unpack=not supports_packing(model))
    """
    torch = require("torch", "torch", "supports_packing")
    # Chunks are counted from the start of the row, so they cut a packed document in other places than one alone.
    if "chunked_attention" in (getattr(model.config.get_text_config(), "layer_types", None) or ()):
        return False
    embedding = model.get_input_embeddings()
    embedded = []

    def track(module: Any, inputs: Any, output: Any) -> Any:
        embedded.append(output.detach().requires_grad_())
        return embedded[-1].clone()  # Some models change the embeddings in place.

    modes = {module: module.training for module in model.modules()}
    hook = embedding.register_forward_hook(track)
    try:
        model.eval()
        with torch.inference_mode(False), torch.enable_grad():
            # Two rows, since flash attention treats a single row differently.
            tokens = torch.arange(16, device=embedding.weight.device).reshape(2, 8) % embedding.num_embeddings
            arguments = causal_lm({"tokens": tokens, "segment_ids": np.repeat([[1, 2]] * 2, 4, axis=1)}, "tokens")
            del arguments["labels"]
            try:
                logits = model(**arguments).logits
            except TypeError as error:
                if "unexpected keyword argument" not in str(error):
                    raise
                return False
            [gradient] = torch.autograd.grad(logits[:, 4:].float().square().sum(), embedded[0])
    finally:
        hook.remove()
        for module, is_training in modes.items():
            module.training = is_training
    return bool(gradient[:, 4:].any() and not gradient[:, :4].any())
