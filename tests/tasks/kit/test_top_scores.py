import unittest

from top_scores import top_scores


class Test(unittest.TestCase):
    def test_top_scores(self):
        self.assertEqual(top_scores([3, 9, 5], 2), [9, 5])
