"""An embedding encoder for token observations."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import elu, embedding

from warpenv.schema import Numbers, Tokens
from warpenv.schema.alphabets import Feature
from warpenv.train.layers import Linear


class TokenEncoder(nn.Module):
    """Maps tokens `(..., size)` to `(..., encoded_size)`: embeddings, joined in order, and one ELU layer.

    A token's embedding is the sum of its features' embeddings, so rare combinations learn from common ones.
    With `pooled`, each segment of more than `pooled` tokens is averaged, and their places are forgotten.
    """

    def __init__(self, tokens: Tokens, init: str = "gaussian", pooled: int | None = None) -> None:
        super().__init__()
        self.output_size, embedding_size = tokens.encoded_size, tokens.embedding_size
        features = [feature for alphabet in tokens.alphabets for _, feature in alphabet.features]
        rows = [torch.zeros(1, embedding_size), *(_initial_rows(part, embedding_size) for part in features)]
        self.rows = nn.Parameter(torch.cat(rows))
        self.rows_of_token: Tensor
        self.register_buffer("rows_of_token", _rows_of_token(tokens), persistent=False)
        self.spans = [
            (span, pooled is not None and span.stop - span.start > pooled) for span in tokens.slices.values()
        ]
        width = sum(1 if averaged else span.stop - span.start for span, averaged in self.spans)
        self.linear = Linear(width * embedding_size, self.output_size, init)

    def forward(self, tokens: Tensor) -> Tensor:
        table = embedding(self.rows_of_token, self.rows, padding_idx=0).sum(1)
        embedded = embedding(tokens, table)  # (..., size, embedding_size)
        if any(averaged for _, averaged in self.spans):
            parts = [(embedded[..., span, :], averaged) for span, averaged in self.spans]
            embedded = torch.cat([part.mean(-2, True) if averaged else part for part, averaged in parts], -2)
        return elu(self.linear(embedded.flatten(-2)))


def _rows_of_token(tokens: Tokens) -> Tensor:
    """`(vocabulary_size, most features)`: the rows that add up to each token. Row 0 is padding."""
    most = max(len(alphabet.features) for alphabet in tokens.alphabets)
    table = np.zeros((tokens.vocabulary_size, most), np.int64)
    row = 1
    for alphabet, first in tokens.alphabets.items():
        for column, index in enumerate(np.unravel_index(np.arange(len(alphabet)), alphabet.sizes)):
            table[first : first + len(alphabet), column] = row + index
            row += alphabet.sizes[column]
    return torch.from_numpy(table)


def _initial_rows(feature: Feature, width: int) -> Tensor:
    """Random rows for names. Numbers get waves of their value, so that near numbers start out alike."""
    count = len(feature)
    if not isinstance(feature, Numbers):
        return torch.randn(count, width) * math.sqrt(0.5)
    half_periods = torch.logspace(0, math.log2(max(count / 8, 2)), width, base=2)
    angles = math.pi * torch.linspace(0, 1, count)[:, None] * half_periods
    return torch.cos(angles + 2 * math.pi * torch.rand(width))
