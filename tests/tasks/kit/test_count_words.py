import unittest

from count_words import count_words


class Test(unittest.TestCase):
    def test_count_words(self):
        self.assertEqual(count_words("a b a"), {"a": 2, "b": 1})
