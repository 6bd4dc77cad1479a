"""Train a win predictor on tokenized ByteFight matches, and score it on matches that it has not seen.

warpenv tokenize LOGS --out matches.npz --layout full
python examples/value_network.py matches.npz
"""

import copy

import click
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

from warpenv.schema import Tokens, from_json
from warpenv.train.token_encoder import TokenEncoder

# These end a match whatever the position was, so its result says little about the position.
FORFEITS = ["TIMEOUT", "CODE_CRASH", "MEMORY_ERROR", "INVALID_TURN"]
BATCH_SIZE = 128


class ValueNetwork(nn.Module):
    """The logit that player 1 wins. It scores both sides, so flipping a position flips the prediction."""

    def __init__(self, schema: Tokens) -> None:
        super().__init__()
        # Cells are averaged: what a board's layout says about its winner does not carry over to other maps.
        self.encoder = TokenEncoder(schema, pooled=2)
        self.score = nn.Linear(self.encoder.output_size, 1, bias=False)
        nn.init.zeros_(self.score.weight)
        self.flip_table, self.flip_order = torch.tensor(schema.flip_table), torch.tensor(schema.flip_order)

    def forward(self, tokens: Tensor) -> Tensor:
        flipped = self.flip_table[tokens[:, self.flip_order]]
        return self.score(self.encoder(tokens) - self.encoder(flipped)).squeeze(-1)


def split_by_match(match: np.ndarray, usable: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """The frames for testing, for choosing when to stop and for training. No match is in two of them."""
    matches = rng.permutation(np.unique(match[usable]))
    if len(matches) < 3:
        raise click.ClickException(f"three matches that were played out are needed, got {len(matches)}")
    fifth = max(round(len(matches) / 5), 1)
    return [np.flatnonzero(usable & np.isin(match, part)) for part in np.split(matches, [fifth, 2 * fifth])]


@click.command(help=__doc__)
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@click.option("--steps", type=click.IntRange(min=1), default=300, show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
def main(file: str, steps: int, seed: int) -> None:
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    with np.load(file) as data:
        tokens, labels = torch.from_numpy(data["tokens"]), torch.from_numpy(data["labels"])
        match, schema = data["match"], from_json(data["schema"].item())
        usable = ~data["finished"] & ~np.isin(data["reasons"], FORFEITS)[match]
    test, validation, train = split_by_match(match, usable, rng)
    model = ValueNetwork(schema)

    @torch.no_grad()
    def loss_on(frames: np.ndarray) -> float:
        logits = [model(tokens[batch]) for batch in torch.from_numpy(frames).split(BATCH_SIZE)]
        return log_loss(torch.cat(logits), labels[frames]).item()

    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.1)
    validation = rng.permutation(validation)[:2048]
    best_step, best_loss, best_weights = 0, loss_on(validation), copy.deepcopy(model.state_dict())
    for step in range(1, steps + 1):
        batch = rng.choice(train, BATCH_SIZE)
        optimiser.zero_grad()
        log_loss(model(tokens[batch]), labels[batch]).backward()
        optimiser.step()
        if step % max(steps // 20, 1) == 0 and (loss := loss_on(validation)) < best_loss:
            best_step, best_loss, best_weights = step, loss, copy.deepcopy(model.state_dict())
    model.load_state_dict(best_weights)

    constant = log_loss(labels[train].mean().logit(eps=0.01).expand(len(test)), labels[test])
    print(
        f"{len(set(match[train]))} matches trained on, {len(set(match[test]))} held out ({len(test)} frames)"
    )
    if best_step == 0:
        print("Training never helped on the validation matches, so the untrained network is kept. Add more.")
    print(f"held-out log loss, value network: {loss_on(test):.4f}")
    print(f"held-out log loss, constant guess (training win rate): {constant:.4f}")
    print(f"held-out log loss, constant guess (one half): {np.log(2):.4f}")


if __name__ == "__main__":
    main()
