"""reformer-pytorch's LSH attention, on its weights and hashing, in fewer passes over the scores."""

from typing import Any

import torch
from reformer_pytorch.reformer_pytorch import TOKEN_SELF_ATTN_VALUE
from torch import Tensor
from torch.nn import functional as F

from mbbench.conversion.api import take_rows


class _ChunkAttention(torch.autograd.Function):
    """Attention within chunks that also returns each query's log normaliser."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, values: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
        weights = scores.softmax(2, dtype=torch.promote_types(scores.dtype, torch.float32))
        log_normaliser = scores.amax(2, keepdim=True) - weights.amax(2, keepdim=True).log()
        weights = weights.to(values.dtype)
        dropped = F.dropout(weights, dropout) if dropout else weights
        attended = dropped @ values
        ctx.dropout = dropout
        ctx.save_for_backward(weights, dropped, values, attended)
        return attended, log_normaliser

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, of_normaliser: Tensor) -> tuple[Tensor, Tensor, None]:
        weights, dropped, values, attended = ctx.saved_tensors
        shift = of_normaliser - (upstream * attended).sum(2, keepdim=True)
        of_scores = (upstream @ values.mT).mul_(dropped).addcmul_(weights, shift)
        return of_scores, dropped.mT @ upstream, None


def _with_previous_chunk(chunks: Tensor) -> Tensor:
    return torch.cat([chunks, chunks.roll(1, dims=1)], dim=2)


def lsh_attention(layer: Any, rows: Tensor, real: Tensor) -> Tensor:
    """What the package's `LSHSelfAttention` gives for `layer(rows, input_mask=real)`."""
    histories, length, _ = rows.shape
    heads, size, lsh = layer.heads, layer.bucket_size, layer.lsh_attn
    per_round = length // size
    shared, value = (
        project(rows).unflatten(2, (heads, -1)).transpose(1, 2).flatten(0, 1)
        for project in (layer.toqk, layer.tov)
    )
    real = real.repeat_interleave(heads, 0)

    # Each round sorts the events by bucket, then by position, and cuts them into chunks.
    order = lsh.hash_vectors(per_round, shared.detach(), set_cache=False).argsort(
        dim=1, stable=True
    )
    first = torch.arange(len(order), device=rows.device).unsqueeze(1) * length
    asking = (first + order % length).unflatten(1, (-1, size))
    asked = _with_previous_chunk(asking)

    def gather(source: Tensor, index: Tensor) -> Tensor:
        return take_rows(source.flatten(0, 1), index.flatten(0, 1))

    keys = (F.normalize(shared, dim=2) * shared.shape[2] ** -0.5).to(shared.dtype)
    scores = gather(shared, asking) @ gather(keys, asked).mT
    with torch.no_grad():  # masked entries get no gradient either way
        scores.add_(gather(torch.where(real, 0.0, -torch.inf), asked).unsqueeze(1))
        scores.diagonal(dim1=1, dim2=2).fill_(TOKEN_SELF_ATTN_VALUE)
        # A round's first chunk looks back into another round, where it may meet itself again.
        itself = asking[:, ::per_round, :, None] == asked[:, ::per_round, None, size:]
        scores[::per_round, :, size:].masked_fill_(itself.flatten(0, 1), TOKEN_SELF_ATTN_VALUE)
    attended, log_normaliser = _ChunkAttention.apply(
        scores, gather(value, asked), lsh.dropout.p * layer.training
    )

    unsort = (order.argsort(dim=1) + first * lsh.n_hashes).unflatten(1, (-1, length))
    attended, log_normaliser = (
        gather(part, unsort).unflatten(0, unsort.shape[:2]) for part in (attended, log_normaliser)
    )
    merged = (attended * log_normaliser.softmax(1)).sum(1)
    merged = torch.where(real.unsqueeze(2), merged, value)  # padding attends only to itself
    return layer.post_attn_dropout(
        layer.to_out(merged.unflatten(0, (histories, heads)).transpose(1, 2).flatten(2))
    )
