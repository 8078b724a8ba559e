"""The baseline of the speed benchmark: training as a torchvision tutorial would write it.

It runs as a script, in its own process, so that none of this package's tuning reaches it. For each
number of workers that it reads, it trains on the folder once and prints the images a second.
"""

import sys
import time

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

__all__: list[str] = []


def main(folder: str, size: int, batch_size: int, device: str) -> None:
    conservative = [
        transforms.RandomResizedCrop(size, scale=(0.8, 1)),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(0.4, 0.4, 0.4, 0.4),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
    images = datasets.ImageFolder(folder, transforms.Compose(conservative))
    network = models.resnet18(num_classes=len(images.classes)).to(device)
    optimizer = torch.optim.SGD(network.parameters(), 1e-3, 0.9, weight_decay=5e-4, nesterov=True)
    for line in sys.stdin:
        started = None
        for batch, labels in DataLoader(images, batch_size, shuffle=True, num_workers=int(line)):
            # In a long epoch, starting the workers would count for little, so here it does not.
            started = started or time.perf_counter()
            loss = torch.nn.functional.cross_entropy(network(batch.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()  # waits for a GPU
        print(len(images) / (time.perf_counter() - (started or 0)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
