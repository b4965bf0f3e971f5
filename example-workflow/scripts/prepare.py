"""Print two noisy spirals, as training, validation and test sets."""

import json

import numpy

random = numpy.random.default_rng(1)


def spirals(count: int) -> dict[str, object]:
    labels = random.integers(0, 2, count)
    radius = numpy.sqrt(random.uniform(0.01, 1, count))
    angle = 3 * numpy.pi * radius + numpy.pi * labels
    points = numpy.stack([radius * numpy.cos(angle), radius * numpy.sin(angle)], axis=1)
    points += random.normal(0, 0.04, points.shape)
    return {"points": points.tolist(), "labels": labels.tolist()}


print(json.dumps({"train": spirals(4000), "validate": spirals(1000), "test": spirals(1000)}))
