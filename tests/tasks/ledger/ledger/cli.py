import argparse

from ledger import __version__, budget, importer, periods, reports
from ledger.settings import Settings


def parse(arguments):
    parser = argparse.ArgumentParser(prog="ledger")
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=["list", "report", "budget"])
    parser.add_argument("file")
    parser.add_argument("--month", help="such as 2025-03")
    return parser.parse_args(arguments)


def main(arguments):
    options = parse(arguments)
    settings = Settings()
    payments = importer.load(options.file)
    if options.month:
        payments = periods.in_month(payments, options.month)
    if options.command == "list":
        lines = reports.listing(payments)
    elif options.command == "report":
        lines = reports.summary(payments, settings.keywords)
    else:
        lines = budget.warnings(payments, settings) or ["all within budget"]
    print("\n".join(lines))
    return 0
