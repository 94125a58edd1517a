import unittest

from ledger.money import fmt, parse_amount


class Money(unittest.TestCase):
    def test_parse(self):
        self.assertEqual(parse_amount("12.34"), 1234)
        self.assertEqual(parse_amount("7"), 700)

    def test_parse_one_decimal(self):
        self.assertEqual(parse_amount("-0.5"), -50)

    def test_format(self):
        self.assertEqual(fmt(-1205), "-12.05")
