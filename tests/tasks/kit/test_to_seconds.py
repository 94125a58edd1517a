import unittest

from to_seconds import to_seconds


class Test(unittest.TestCase):
    def test_to_seconds(self):
        self.assertEqual(to_seconds(1, 0), 3600)
        self.assertEqual(to_seconds(2, 5), 7500)
