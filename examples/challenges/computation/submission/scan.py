"""Lists each n from `first` to `last` for which n^2 + n + 41 is composite."""

import json
import sys
from math import isqrt


def is_prime(number):
    return number > 1 and all(number % divisor for divisor in range(2, isqrt(number) + 1))


span = json.load(sys.stdin)
tried = range(span["first"], span["last"] + 1)
print(json.dumps({"tried": len(tried), "composite_at": [n for n in tried if not is_prime(n * n + n + 41)]}))
