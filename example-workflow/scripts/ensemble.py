"""Score the two best models together on the test set, one on each GPU."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import network
import numpy

test = network.load(sys.argv[1])["test"]
best = sorted(map(network.load, sys.argv[2:]), key=lambda model: -model["accuracy"])[:2]


def predict(index: int) -> list[float]:
    with network.device(index):
        weights, points = network.arrays(best[index]["weights"]), network.arrays(test)["points"]
        return network.forward(weights, points)[1].tolist()


with ThreadPoolExecutor() as pool:
    chance = numpy.mean(list(pool.map(predict, range(len(best)))), axis=0)
result = {
    "rates": [model["rate"] for model in best],
    "accuracy": network.accuracy(chance, numpy.asarray(test["labels"])),
    "devices": os.environ.get("CUDA_VISIBLE_DEVICES", "none"),
}
print(json.dumps(result))
