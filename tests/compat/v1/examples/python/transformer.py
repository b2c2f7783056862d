"""A small language model, and a step of its training on random tokens."""

import torch
from torch import nn

VOCABULARY, WIDTH, LENGTH = 8192, 128, 64


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.zeros(LENGTH, WIDTH))
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True) for _ in range(2))
        self.head = nn.Linear(WIDTH, VOCABULARY)
        self.loss = nn.CrossEntropyLoss()

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH, device=text.device)
        hidden = self.tokens(text[:, :-1]) + self.positions
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        return self.loss(self.head(hidden).flatten(0, 1), text[:, 1:].flatten())


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, batch: int) -> float:
    device = next(model.parameters()).device
    optimizer.zero_grad()
    loss = model(torch.randint(VOCABULARY, (batch, LENGTH + 1), device=device))
    loss.backward()
    optimizer.step()
    return float(loss.detach())
