from configparser import ConfigParser

from ledger.money import parse_amount


class Settings:
    def __init__(self, path="ledger.ini"):
        parser = ConfigParser()
        parser.read(path, encoding="utf-8")
        self.keywords = {
            category: [word.strip() for word in words.split(",")]
            for category, words in parser["categories"].items()
        }
        self.budgets = {
            category: parse_amount(limit) for category, limit in parser["budgets"].items()
        }
