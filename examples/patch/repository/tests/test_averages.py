# ruff: noqa: PT009 (the default image has no pytest)
import unittest

from averages import mean, median


class Averages(unittest.TestCase):
    def test_mean(self):
        self.assertEqual(mean([1, 2, 6]), 3)

    def test_median_of_three(self):
        self.assertEqual(median([9, 1, 2]), 2)
