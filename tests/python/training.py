"""A small transformer and its training loop. As a program, one process of a distributed run."""

import copy
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch_support import padded_batch

VOCABULARY, WIDTH, HEADS, LENGTH, STEPS = 23, 16, 2, 9, 50


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.up = nn.Linear(WIDTH, 2 * WIDTH)
        self.down = nn.Linear(2 * WIDTH, WIDTH)
        # Below zero its root is NaN. At zero the root is healthy, and its gradient is not.
        self.gain = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x, visible):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, visible).transpose(1, 2).flatten(2)
        gain = self.gain.sqrt()
        return x + self.down(F.gelu(self.up(x))) * gain


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.layers = nn.ModuleList([Layer(), Layer()])
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, ids, mask):
        x = self.embedding(ids) + self.positions
        real = mask.bool()
        for layer in self.layers:
            # A padded query sees no key at all.
            x = layer(x, real[:, None, None, :] & real[:, None, :, None])
        return F.cross_entropy(self.head(x).flatten(0, 1), ids.masked_fill(~real, -100).flatten())


def batch(seed):
    return padded_batch([LENGTH, 2 + seed % 7, 5, 3], VOCABULARY, seed)


def train(model, first_seed=0, device="cpu"):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    losses = []
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = model(*(x.to(device) for x in batch(first_seed + step)))
        loss.backward()
        optimizer.step()
        losses.append(loss.detach().cpu())
    return torch.stack(losses)


def main(rank, folder, gpu=None):
    import andon.torch

    device = andon.torch.device(gpu) if gpu else "cpu"
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(0)
    model = Transformer()
    twin = copy.deepcopy(model)
    distributed = nn.parallel.DistributedDataParallel
    eager = train(distributed(twin), rank * STEPS)
    # Small buckets make Dynamo cut the model into several graphs, as it does a large one.
    torch.distributed._DEFAULT_FIRST_BUCKET_BYTES = 4096
    compiled = torch.compile(distributed(model.to(device), bucket_cap_mb=0.008), backend="andon")
    with andon.torch.explaining() as explanation:
        losses = train(compiled, rank * STEPS, device)
    results = {"eager": eager, "losses": losses, "graphs": len(explanation.graphs) // STEPS}
    torch.save({**results, "weights": model.cpu().state_dict()}, f"{folder}/{rank}.pt")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])
