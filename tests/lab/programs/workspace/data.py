import torch


class Shards:
    def __init__(self, directory):
        self.directory = directory

    def __getitem__(self, index):
        return torch.load(f"{self.directory}/{index:06}.pt")
