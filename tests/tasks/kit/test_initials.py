import unittest

from initials import initials


class Test(unittest.TestCase):
    def test_initials(self):
        self.assertEqual(initials("red green blue"), "RGB")
