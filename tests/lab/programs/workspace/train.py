import torch
from data import Shards


def train_step(model, optimizer, batch):
    loss = model.forward(batch)
    loss.backward()
    optimizer.step()


def train(directory):
    model, optimizer = torch.Module(), torch.Optimizer()
    for step, batch in enumerate(Shards(directory)):
        train_step(model, optimizer, batch)
        print(f"step {step}")


if __name__ == "__main__":
    train("/data/instructions")
