"""NumPy allocations of known sizes."""

import numpy
from truth import ready


def kept():
    return [numpy.ones(1_000_000) for _ in range(20)]  # @kept


def temporaries():
    for _ in range(3000):
        numpy.zeros(10_000).sum()  # @temporaries


def main():
    arrays = kept()
    temporaries()
    return arrays


if __name__ == "__main__":
    ready()
    main()
