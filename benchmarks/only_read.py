"""The limit for a job that looks at every value: python only_read.py FILE...

It imports NumPy, and reads the files side by side on two threads, in pieces that stay in cache.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

# Of 2^28 values, each piece has 2^17.
PIECES = 2048


def read(numbers):
    descriptors = [os.open(path, os.O_RDONLY) for path in sys.argv[1:]]
    buffers = [
        np.empty(-(-os.fstat(each).st_size // PIECES // 4096) * 4096, np.uint8) for each in descriptors
    ]
    for number in numbers:
        for descriptor, buffer in zip(descriptors, buffers, strict=True):
            os.preadv(descriptor, [buffer], number * buffer.size)


with ThreadPoolExecutor(2) as pool:
    list(pool.map(read, (range(PIECES // 2), range(PIECES // 2, PIECES))))
