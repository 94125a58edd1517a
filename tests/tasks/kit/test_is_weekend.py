import unittest

from is_weekend import is_weekend


class Test(unittest.TestCase):
    def test_is_weekend(self):
        self.assertEqual(is_weekend("Sun"), True)
        self.assertEqual(is_weekend("Sat"), True)
        self.assertEqual(is_weekend("Mon"), False)
