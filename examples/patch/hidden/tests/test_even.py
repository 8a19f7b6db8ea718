# ruff: noqa: PT009 (the default image has no pytest)
import unittest

from averages import median


class EvenCounts(unittest.TestCase):
    def test_a_whole_median(self):
        self.assertEqual(median([4, 2]), 3)

    def test_a_median_between_whole_numbers(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
