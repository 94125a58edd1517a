"""Reads the bank's export. docs/format.md describes it."""

import csv
from datetime import date

from ledger.models import Payment
from ledger.money import parse_amount


def parse_row(row):
    return Payment(
        day=date.fromisoformat(row["date"]),
        payee=row["payee"].strip(),
        cents=parse_amount(row["amount"]),
    )


def load(path):
    with open(path, newline="", encoding="utf-8") as file:
        return [parse_row(row) for row in csv.DictReader(file)]
