import unittest

from slug import slug


class Test(unittest.TestCase):
    def test_slug(self):
        self.assertEqual(slug("Big News"), "big-news")
