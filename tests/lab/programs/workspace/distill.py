import torch
from data import Shards


def train_step(teacher, student, optimizer, batch):
    targets = teacher.forward(batch)
    loss = student.forward(batch, targets)
    loss.backward()
    optimizer.step()


def main():
    teacher, student, optimizer = torch.Module(), torch.Module(), torch.Optimizer()
    print("starting to train")
    for batch in Shards("/data/corpus"):
        train_step(teacher, student, optimizer, batch)


main()
