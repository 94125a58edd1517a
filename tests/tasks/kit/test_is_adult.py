import unittest

from is_adult import is_adult


class Test(unittest.TestCase):
    def test_is_adult(self):
        self.assertEqual(is_adult(18), True)
        self.assertEqual(is_adult(17), False)
