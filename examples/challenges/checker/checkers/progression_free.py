"""Passes a set of distinct numbers in which none is the mean of two others."""

import json
import sys
from itertools import combinations

listed = json.load(sys.stdin)["numbers"]
numbers = set(listed)
has_progression = any(2 * b - a in numbers for a, b in combinations(sorted(numbers), 2))
print(json.dumps({"passed": len(numbers) == len(listed) and not has_progression, "size": len(numbers)}))
