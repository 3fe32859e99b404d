import json

import pytest

COMMANDS = ["waste", "jobs", "servers", "pods --group-by namespace", "why", "report", "audit -o html"]


@pytest.fixture
def priced(gpu_top, tmp_path):
    def run(command, prices):
        (tmp_path / "prices.csv").write_text(prices)
        return gpu_top(*command.split(), "--demo", "--prices", str(tmp_path / "prices.csv"))

    return run


@pytest.mark.parametrize("command", COMMANDS)
def test_a_file_that_matches_no_card_is_an_error_that_lists_the_models(priced, command):
    done = priced(f"{command} --hourly-rate 1", "H100 SXM,2")
    assert (done.returncode, done.stdout) == (1, "")
    assert "no price in prices.csv matches a card" in done.stderr
    assert "Tesla T4" in done.stderr


def test_a_card_that_the_file_lacks_is_unpriced_unless_the_hourly_rate_covers_it(priced):
    alone = json.loads(priced("pods --group-by namespace -o json", "T4,$1").stdout)
    assert alone["price_sources"] == ["prices.csv"]
    assert alone["total"]["gpus_unpriced"] > 0
    assert "UNPRICED" in priced("pods --group-by namespace", "T4,$1").stdout
    covered = json.loads(priced("pods --group-by namespace -o json --hourly-rate 1", "T4,$1").stdout)
    assert (covered["total"]["gpus_unpriced"], covered["currency"]) == (0, "USD")


def test_no_sign_is_printed_where_no_currency_was_stated(priced):
    table = priced("waste", "*,2").stdout
    assert "EST COST/MO" in table
    assert "1,440" in table
    assert "$" not in table
    assert "$1,440" not in priced("audit -o html", "*,2").stdout
    assert json.loads(priced("waste -o json", "*,2").stdout)["currency"] is None


def test_a_total_that_leaves_out_unpriced_cards_says_so(priced):
    assert "without working, at 7,200 a month or more." in priced("waste", "H100,2").stderr
