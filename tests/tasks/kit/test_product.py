import unittest

from product import product


class Test(unittest.TestCase):
    def test_product(self):
        self.assertEqual(product([2, 3, 4]), 24)
        self.assertEqual(product([]), 1)
