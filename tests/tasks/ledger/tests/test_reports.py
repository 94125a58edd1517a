import unittest

from ledger import budget, importer, periods, reports
from ledger.settings import Settings


class March(unittest.TestCase):
    def setUp(self):
        self.settings = Settings()
        self.payments = periods.in_month(importer.load("data/2025.csv"), "2025-03")

    def test_groceries(self):
        self.assertEqual(reports.totals(self.payments, self.settings.keywords)["groceries"], -13480)

    def test_balance(self):
        self.assertIn("1304.35", reports.summary(self.payments, self.settings.keywords)[-1])

    def test_budget(self):
        self.assertEqual(budget.overspent(self.payments, self.settings), {"groceries": 1480})
