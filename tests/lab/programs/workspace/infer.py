import torch
from data import Shards

model = torch.Module()
for batch in Shards("/data/documents"):
    model.forward(batch)
