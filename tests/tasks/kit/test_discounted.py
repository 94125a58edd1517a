import unittest

from discounted import discounted


class Test(unittest.TestCase):
    def test_discounted(self):
        self.assertEqual(discounted(200, 10), 180)
        self.assertEqual(discounted(50, 0), 50)
