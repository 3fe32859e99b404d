import iso4217
import pytest

from kubectl_gpu_top.core import errors

CODES = sorted({money.code for money in iso4217.Currency if money.exponent is not None})
PROSE = ["{}\nmodel,price\nL4,2\n", "model,price\nL4,2\n{}", "# {}\nL4: 2\n", 'title: "{}"\nprices:\n  L4: 2\n']


@pytest.mark.parametrize(
    "layout", ["model,price in {}\nL4,2", "model,price,currency\nL4,2,{}", "# currency: {}\nL4: 2"]
)
def test_every_iso_code_is_known(load_prices, layout):
    assert [load_prices(layout.format(code)).currency for code in CODES] == CODES


@pytest.mark.parametrize(
    ("prose", "currency"),
    [
        ("prices in eur", "EUR"),
        ("All prices are in € excluding VAT", "EUR"),
        ("GPU prices in CAD for 2026", "CAD"),
        ("Prices (CAD)", "CAD"),
        ("Prices in Swiss francs", "CHF"),
        ("Prices in pounds", "GBP"),
        ("Preise in Euro", "EUR"),
        ("Prices for the CAD team", None),
        ("Prices for our racks in Sol", None),
        ("AMD prices", None),
        ("ALL PRICES", None),
        ("Prices in all regions", None),
        ("Ask Bob before you try these prices", None),
    ],
)
def test_only_a_whole_line_states_a_currency(load_prices, prose, currency):
    assert {load_prices(layout.format(prose)).currency for layout in PROSE} == {currency}


@pytest.mark.parametrize(
    ("text", "currency"),
    [
        ("model,priceEUR\nL4,2", "EUR"),
        ("model,cad_price\nL4,2", "CAD"),
        ("model,price (円/h)\nL4,2", "JPY"),
        ("model,price (net)\nL4,2", None),
        ("L4,A$2", "AUD"),
        ("Prices in AUD\nmodel,price ($)\nL4,2", "AUD"),
        ("CAD GPU prices\nmodel,price (USD)\nL4,2", "USD"),
        ("# the supplier bills in EUR\nmodel,price (USD)\nL4,2", "USD"),
        ("L4: 2  # EUR", "EUR"),
        ("vendor,site,model,price\nAMD,MAD,L4,2", None),
        ("meta:\n  currency_code: dkk\nprices:\n  L4: 2", "DKK"),
        ("currency:\nprices:\n  L4: 2", None),
    ],
)
def test_a_currency_comes_from_the_price_its_header_or_a_field(load_prices, text, currency):
    assert load_prices(text).currency == currency


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("CAD GPU prices\nL4,2", "may or may not"),
        ("# Last year these were quoted in GBP\nL4,2", "may or may not"),
        ("# Our supplier quotes AUD\nL4,$2", "may or may not"),
        ("model,price (AMD)\nL4,2", "'amd' .* unknown"),
        ("# prices in rupees\nL4,2", "could be in INR or"),
        ("model,price (USD)\nL4,2 €", None),
        ("currency: credits\nL4: 2", "not a currency"),
    ],
)
def test_a_doubtful_currency_is_refused(load_prices, text, reason):
    with pytest.raises(errors.GpuTopError, match=f"line 1: .*{reason}" if reason else "line 2: .* another currency"):
        load_prices(text)


@pytest.mark.parametrize("layout", [b"model,price (%s/h)\nL4,2", b"L4,2 %s"])
@pytest.mark.parametrize(
    "sign", ["円".encode("shift_jis"), "￥".encode("gbk"), "zł".encode("cp1250"), "€".encode("mac_roman"), b"\\"]
)
def test_a_sign_in_an_encoding_that_is_not_read_is_refused(load_prices, layout, sign):
    with pytest.raises(errors.GpuTopError, match=r"line 1|not a text file"):
        load_prices(layout % sign)
