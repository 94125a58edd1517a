import unittest

from shop import cart, vouchers


class Shop(unittest.TestCase):
    def test_empty(self):
        self.assertTrue(cart.is_empty([]))

    def test_grand_total(self):
        self.assertEqual(cart.total([2, 3]), 5)

    def test_voucher(self):
        self.assertEqual(vouchers.redeem(5, 9), 0)
