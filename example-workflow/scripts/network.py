"""A small classifier, on the GPU where CuPy finds one and on the CPU otherwise."""

import contextlib
import json
from pathlib import Path
from typing import Any

import numpy

Array = Any
Weights = dict[str, Array]
HIDDEN = 64

try:
    import cupy as xp

    GPUS = xp.cuda.runtime.getDeviceCount()
except (ImportError, RuntimeError):
    xp, GPUS = numpy, 0


def device(index: int) -> contextlib.AbstractContextManager[object]:
    return xp.cuda.Device(index % GPUS) if GPUS else contextlib.nullcontext()


def load(path: str | Path) -> Any:
    return json.loads(Path(path).read_text())


def arrays(lists: dict[str, Any]) -> Weights:
    return {name: xp.asarray(values) for name, values in lists.items()}


def lists(weights: Weights) -> dict[str, Any]:
    return {name: array.tolist() for name, array in weights.items()}


def initial() -> Weights:
    random = numpy.random.default_rng(0)
    first, bias = random.normal(0, 3, (2, HIDDEN)), random.normal(0, 2, HIDDEN)
    return arrays({"first": first, "bias": bias, "last": numpy.zeros(HIDDEN)})


def forward(weights: Weights, points: Array) -> tuple[Array, Array]:
    hidden = xp.tanh(points @ weights["first"] + weights["bias"])
    return hidden, 1 / (1 + xp.exp(-hidden @ weights["last"]))


def step(weights: Weights, data: Weights, rate: float) -> None:
    hidden, chance = forward(weights, data["points"])
    error = (chance - data["labels"]) / len(chance)
    inner = xp.outer(error, weights["last"]) * (1 - hidden**2)
    weights["last"] -= rate * hidden.T @ error
    weights["first"] -= rate * data["points"].T @ inner
    weights["bias"] -= rate * inner.sum(axis=0)


def accuracy(chance: Array, labels: Array) -> float:
    return float(((chance > 0.5) == labels).mean())
