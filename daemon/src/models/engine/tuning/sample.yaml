# A made-up run of a coding agent, written for this purpose. Drafts are simulated over it until the
# user's own sessions are long enough.
- question: |
    Our billing job sometimes charges a customer twice for the day on which they change plans. It
    seems to happen only when the change is made late in the evening. Find the cause, fix it and add
    a test. The project is a Python package called ledgerly, and `pytest` runs its tests.
- text: I'll start by looking at how the project is laid out, and where plan changes are handled.
  calls:
    - name: bash
      arguments: {command: 'git ls-files | grep -v "^docs/" | head -40'}
      output: |
        README.md
        pyproject.toml
        src/ledgerly/__init__.py
        src/ledgerly/accounts.py
        src/ledgerly/billing/__init__.py
        src/ledgerly/billing/invoice.py
        src/ledgerly/billing/periods.py
        src/ledgerly/billing/proration.py
        src/ledgerly/money.py
        tests/conftest.py
        tests/test_invoice.py
        tests/test_periods.py
        tests/test_proration.py
- text: Proration is the most likely place for a day to be counted twice. Let me read that module first.
  calls:
    - name: read
      arguments: {path: src/ledgerly/billing/proration.py}
      output: |
        """Splits a billing period between the plans that were active in it."""
        from dataclasses import dataclass
        from decimal import Decimal

        from ledgerly.billing.periods import Period, local_day
        from ledgerly.money import round_cents


        @dataclass(frozen=True)
        class Segment:
            plan: str
            period: Period
            amount: Decimal


        def split_period(account, period):
            """Return one segment for each plan that the account had during the period."""
            segments = []
            start = period.first_day
            plan = account.plan_on(start)
            for change in account.changes_between(period.first_day, period.last_day):
                last_day = change.made_at.date() - ONE_DAY
                if last_day >= start:
                    segments.append(make_segment(plan, Period(start, last_day), period))
                start = local_day(change.made_at, account.timezone)
                plan = change.new_plan
            segments.append(make_segment(plan, Period(start, period.last_day), period))
            return segments


        def make_segment(plan, part, whole):
            share = Decimal(part.days) / Decimal(whole.days)
            return Segment(plan.name, part, round_cents(plan.monthly_price * share))
- reasoning: >-
    The end of the old segment comes from `change.made_at.date()`, while the start of the new one
    comes from `local_day(change.made_at, account.timezone)`. If `made_at` is stored in UTC, these
    two disagree whenever the local date differs from the UTC date. For somebody west of Greenwich,
    late evening is already tomorrow in UTC, so the old segment would run one day too long. I should
    confirm what `local_day` does before changing anything.
  calls:
    - name: read
      arguments: {path: src/ledgerly/billing/periods.py}
      output: |
        from dataclasses import dataclass
        from datetime import date, timedelta
        from zoneinfo import ZoneInfo

        ONE_DAY = timedelta(days=1)


        @dataclass(frozen=True)
        class Period:
            first_day: date
            last_day: date

            @property
            def days(self):
                return (self.last_day - self.first_day).days + 1


        def local_day(moment, timezone):
            """The calendar day on which a moment falls for the customer."""
            return moment.astimezone(ZoneInfo(timezone)).date()
- text: Now let me see whether other code takes the date of a timestamp without converting it.
  calls:
    - name: bash
      arguments: {command: 'grep -rn -B3 -A3 "\.date()" src/ledgerly/accounts.py src/ledgerly/billing/invoice.py'}
      output: |
        src/ledgerly/accounts.py-41-    def changes_between(self, first_day, last_day):
        src/ledgerly/accounts.py-42-        return [
        src/ledgerly/accounts.py-43-            change for change in self.plan_changes
        src/ledgerly/accounts.py:44:            if first_day <= change.made_at.date() <= last_day
        src/ledgerly/accounts.py-45-        ]
- text: There is a second one in `changes_between`. I'll write a small script to reproduce the problem before fixing it.
  calls:
    - name: bash
      arguments:
        command: |
          python - <<'END'
          from datetime import date, datetime, timezone
          from decimal import Decimal
          from ledgerly.accounts import Account, Plan, PlanChange
          from ledgerly.billing.periods import Period
          from ledgerly.billing.proration import split_period

          basic = Plan("basic", Decimal("30.00"))
          premium = Plan("premium", Decimal("90.00"))
          june = Period(date(2024, 6, 1), date(2024, 6, 30))

          # 22:30 on the 10th in Denver
          made_at = datetime(2024, 6, 11, 4, 30, tzinfo=timezone.utc)
          account = Account("a1", "America/Denver", basic, [PlanChange(made_at, premium)])
          segments = split_period(account, june)
          for segment in segments:
              print(segment.plan, segment.period.first_day, segment.period.last_day, segment.amount)
          print("days billed:", sum(segment.period.days for segment in segments))
          END
      output: |
        basic 2024-06-01 2024-06-10 10.00
        premium 2024-06-10 2024-06-30 63.00
        days billed: 31
- text: >-
    That reproduces it: June has 30 days, but 31 are billed, because the 10th belongs to both
    segments. Both boundaries should come from the customer's local day.
  calls:
    - name: edit
      arguments:
        path: src/ledgerly/billing/proration.py
        old: |2
                  last_day = change.made_at.date() - ONE_DAY
                  if last_day >= start:
                      segments.append(make_segment(plan, Period(start, last_day), period))
                  start = local_day(change.made_at, account.timezone)
                  plan = change.new_plan
        new: |2
                  changed_on = local_day(change.made_at, account.timezone)
                  if changed_on > start:
                      segments.append(make_segment(plan, Period(start, changed_on - ONE_DAY), period))
                  start = changed_on
                  plan = change.new_plan
      output: Edited src/ledgerly/billing/proration.py.
- text: Let me check the fix, and also try a customer east of UTC and a change on the last evening of the month.
  calls:
    - name: bash
      arguments:
        command: |
          python - <<'END'
          from datetime import date, datetime, timezone
          from decimal import Decimal
          from ledgerly.accounts import Account, Plan, PlanChange
          from ledgerly.billing.periods import Period
          from ledgerly.billing.proration import split_period

          basic = Plan("basic", Decimal("30.00"))
          premium = Plan("premium", Decimal("90.00"))
          june = Period(date(2024, 6, 1), date(2024, 6, 30))

          cases = [
              ("America/Denver", datetime(2024, 6, 11, 4, 30, tzinfo=timezone.utc)),
              ("Asia/Tokyo", datetime(2024, 6, 10, 16, 0, tzinfo=timezone.utc)),
              ("America/Denver", datetime(2024, 7, 1, 3, 15, tzinfo=timezone.utc)),
          ]
          for zone, made_at in cases:
              account = Account("a1", zone, basic, [PlanChange(made_at, premium)])
              segments = split_period(account, june)
              print(zone, [(segment.plan, segment.period.days) for segment in segments])
          END
      output: |
        America/Denver [('basic', 9), ('premium', 21)]
        Asia/Tokyo [('basic', 10), ('premium', 20)]
        America/Denver [('basic', 30)]
- reasoning: >-
    The first two are right now. The third is wrong: the change happened on 30 June in Denver, so the
    last day should be premium. It is filtered out by `changes_between`, which compares the UTC date
    with the period. That needs the same conversion.
  calls:
    - name: edit
      arguments:
        path: src/ledgerly/accounts.py
        old: "            if first_day <= change.made_at.date() <= last_day"
        new: "            if first_day <= local_day(change.made_at, self.timezone) <= last_day"
      output: Edited src/ledgerly/accounts.py.
- text: Now let me run the existing tests to make sure that nothing else broke.
  calls:
    - name: bash
      arguments: {command: python -m pytest tests/test_proration.py tests/test_invoice.py -q}
      output: |
        src/ledgerly/accounts.py:44: in changes_between
            if first_day <= local_day(change.made_at, self.timezone) <= last_day
        E   NameError: name 'local_day' is not defined
        FAILED tests/test_proration.py::test_upgrade_in_the_middle_of_a_month
        FAILED tests/test_invoice.py::test_invoice_lists_each_segment
        2 failed, 15 passed in 0.31s
- text: I forgot the import. Let me look at the top of that file.
  calls:
    - name: bash
      arguments: {command: head -6 src/ledgerly/accounts.py}
      output: |
        from dataclasses import dataclass, field
        from datetime import datetime
        from decimal import Decimal

        from ledgerly.money import Currency
- calls:
    - name: edit
      arguments:
        path: src/ledgerly/accounts.py
        old: from ledgerly.money import Currency
        new: |-
          from ledgerly.billing.periods import local_day
          from ledgerly.money import Currency
      output: Edited src/ledgerly/accounts.py.
- text: Next I'll add a regression test that covers the cases from my script.
  calls:
    - name: write
      arguments:
        path: tests/test_time_zones.py
        content: |
          """A plan change takes effect on the customer's own calendar day."""
          from datetime import date, datetime, timezone
          from decimal import Decimal

          import pytest

          from ledgerly.accounts import Account, Plan, PlanChange
          from ledgerly.billing.periods import Period
          from ledgerly.billing.proration import split_period

          BASIC = Plan("basic", Decimal("30.00"))
          PREMIUM = Plan("premium", Decimal("90.00"))
          JUNE = Period(date(2024, 6, 1), date(2024, 6, 30))


          @pytest.mark.parametrize(
              "zone, made_at, expected",
              [
                  ("America/Denver", datetime(2024, 6, 11, 4, 30, tzinfo=timezone.utc), [9, 21]),
                  ("Asia/Tokyo", datetime(2024, 6, 10, 16, 0, tzinfo=timezone.utc), [10, 20]),
                  ("America/Denver", datetime(2024, 7, 1, 3, 15, tzinfo=timezone.utc), [29, 1]),
              ],
          )
          def test_each_day_is_billed_once(zone, made_at, expected):
              account = Account("a1", zone, BASIC, [PlanChange(made_at, PREMIUM)])
              segments = split_period(account, JUNE)
              assert [segment.period.days for segment in segments] == expected


          def test_two_changes_on_one_day_bill_only_the_later_plan():
              morning = datetime(2024, 6, 10, 15, 0, tzinfo=timezone.utc)
              evening = datetime(2024, 6, 11, 4, 30, tzinfo=timezone.utc)
              changes = [PlanChange(morning, PREMIUM), PlanChange(evening, BASIC)]
              account = Account("a1", "America/Denver", BASIC, changes)
              segments = split_period(account, JUNE)
              assert {segment.plan for segment in segments} == {"basic"}
              assert sum(segment.period.days for segment in segments) == JUNE.days
      output: Wrote tests/test_time_zones.py.
- text: Now let me run the whole suite.
  calls:
    - name: bash
      arguments: {command: python -m pytest -q}
      output: 34 passed in 0.52s
- text: Everything passes. Let me make sure that the new test fails without the fix.
  calls:
    - name: bash
      arguments: {command: git stash -q && python -m pytest tests/test_time_zones.py -q | tail -1; git stash pop -q}
      output: 4 failed in 0.09s
- text: |
    The double charge came from mixing two ideas of a day. `split_period` ended the old plan by the
    UTC date of the change, but started the new plan on the customer's local date. Late in the
    evening west of UTC those differ, so one day belonged to both plans.

    - `src/ledgerly/billing/proration.py` now takes both boundaries from `local_day`.
    - `src/ledgerly/accounts.py` does the same in `changes_between`, which missed a change on the last
      evening of the month.
    - `tests/test_time_zones.py` covers both, and fails without the fix.

    Invoices that were already sent are not corrected, so some customers may be owed a refund.
