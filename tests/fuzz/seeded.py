"""The same examples on every run: 25 for each test, or all of them where CI is set.

For a deeper search, set FUZZ_EXAMPLES=5000.
"""

import os

from hypothesis import HealthCheck, settings

_QUICK_EXAMPLES = 25


def seeded_with(examples_in_ci: int) -> settings:
    usual_examples = examples_in_ci if os.environ.get("CI") else _QUICK_EXAMPLES
    return settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=int(os.environ.get("FUZZ_EXAMPLES", usual_examples)),
        suppress_health_check=[HealthCheck.too_slow],
    )


seeded = seeded_with(examples_in_ci=60)
