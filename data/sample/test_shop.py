import unittest
from decimal import Decimal

import shop


class Prices(unittest.TestCase):
    def test_they_are_read_from_the_file(self):
        self.assertEqual(shop.load_prices("prices.toml")["tea"], Decimal("3.50"))


class Total(unittest.TestCase):
    def test_it_counts_quantities(self):
        self.assertEqual(shop.total({"tea": 3, "cake": 4}, {"tea": 3, "cake": 2}), 17)
