from pathlib import Path

import pytest

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import prices
from kubectl_gpu_top.files.prices import price_file

DATA = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize(("name", "currency"), [("prices-v1.csv", None), ("prices-v1.yaml", "EUR")])
def test_the_first_formats_still_open(name, currency):
    expected = {"T4": 0.35, "A100 80GB": 2.1, "H100": 4.006, "": 1.5}
    own = tuple(prices.Price(model, hourly, name) for model, hourly in expected.items())
    assert price_file.load(str(DATA / name)) == prices.Table(own, currency)


@pytest.mark.parametrize(
    ("text", "hourly", "currency"),
    [
        ("T4,0.5", 0.5, None),
        ("T4;0,5", 0.5, None),
        ("Our prices\n\nT4\t$0.50/hr\n", 0.5, "USD"),
        ("sep=;\r\nGPU prices;;\r\n;;\r\n# note\r\nPreis (€/h);Region;MODELL\r\n0,5;eu;T4\r\n", 0.5, "EUR"),
        ("GPU list, hourly rates\nmodel,price\nT4,0.5", 0.5, None),
        ("Prices in GBP\nmodel,price\nT4,0.5", 0.5, "GBP"),
        ('GPU Type , pricePerHour\n "T4" , "1,200.50 JPY"', 1200.5, "JPY"),
        ("gpu;cost\nT4;1\u00a0200,5\u00a0zł", 1200.5, "PLN"),
        ("gpu;cost per hour\nT4;CHF 1'200", 1200, "CHF"),
        ("name,model,price,currency\nsmall,T4,$0.5,cad", 0.5, "CAD"),
        ("model,monthly price,usd_per_hour\nT4,360,0.5", 0.5, "USD"),
        ("model;price\nT4;1,006\nL4;0,8", 1.006, None),
        ("model;price (SEK)\nT4;1.006\nL4;0,8", 1006, "SEK"),
        ("model,price\nT4,1.006\nTesla T4,1.006", 1.006, None),
        ("```csv\nmodel,price\n,EUR/h\nT4,0.5\nTotal,=SUM(B3)\n```", 0.5, "EUR"),
        ("GPU-Preise 2026;;\n;;\nGrafikkarte;Stundensatz (EUR);Bemerkung\nT4;0,35;neu", 0.35, "EUR"),
        ("model,price\nTraining\nH100,4\n\nInference,\nT4,0.5*\nLast updated 2026-10-01", 0.5, None),
        ("model,price\nT4,0.5¹\n¹ Prices exclude VAT, and may change, Q3 says\nUpdated,2026-10-01", 0.5, None),
        ("T4;0,5\nAsk Kim; she knows", 0.5, None),
        (",,\n,T4,0.5\n,L4,1", 0.5, None),
        ("#,GPU,Price\n1,L4,1\n2,T4,0.5", 0.5, None),
        ("| GPU | $/hr |\n|---|--:|\n| T4 | 0.50 |", 0.5, "USD"),
        ("model,price\nL4,1\n\nprice,model\n0.5,T4", 0.5, None),
        ("Currency,MAD\nmodel,price\nT4,5", 5, "MAD"),
        ("model,hourly_price\nT4,600", 600, None),
        ("H100:\n  price: 4\nT4:\n  price: 0.5", 0.5, None),
        ("updated: 2026-10-01\nT4: 0.5", 0.5, None),
        ('[{"model": "T4", "price": 0.5, "note": "\\ud83d\\ude80"}]', 0.5, None),
        ("GPU prices, October 2026\nT4,0.5\nLast updated Oct 1, 2026", 0.5, None),
        ("model,price\nT4,0.5\nH100 is reserved\nNote: H100 prices, from Oct 1, 2026", 0.5, None),
        ("model,price\nT4,0.5\nPrices per GPU per hour, billed monthly", 0.5, None),
        ("T4: 1.006", 1.006, None),
        ('// prices in GBP\n{"currency": null, "T4": 0.5}', 0.5, "GBP"),
        ("*: 0,5 €", 0.5, "EUR"),
        ("title: ours\nCurrency: eur\nPrices:\n\tT4: 0.5", 0.5, "EUR"),
        ("- model: T4\n  price: 0.5\n  note: old", 0.5, None),
        ("T4:\n  hourly: 0.5", 0.5, None),
        ('{"currency":"GBP","prices":[{"gpu":"T4","rate":5e-1}]}', 0.5, "GBP"),
    ],
)
def test_prices_are_read_as_people_write_them(load_prices, text, hourly, currency):
    table = load_prices(text)
    assert (table.find("Tesla T4").hourly, table.currency) == (hourly, currency)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_the_encoding_does_not_matter(load_prices, encoding):
    assert load_prices("model;price\r\nT4;0,5 €\r\n", encoding).currency == "EUR"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("model;price\nT4;1,006", "line 2: '1,006' could be 1.006 or 1006"),
        ("model;price\nT4;1.006", "could be 1.006 or 1006"),
        ("T4: 1,006", "could be 1.006 or 1006"),
        ("model,price\nT4,0,53", "line 2: 'T4,0,53' has more than 2 columns"),
        ("T4,$1\nL4,€1", "line 1: '$1' is in another currency than '€1' on line 2"),
        ("T4,¥80", "CNY or JPY"),
        ("model,price per month\nT4,360", "not a price per hour"),
        ("model,price,unit\nT4,360,month", "not a price per hour"),
        ("monthly_prices:\n  T4: 360", "not a price per hour"),
        ("T4,360/mo", "not a price per hour"),
        ("model,spot price,list price\nT4,1,2", "both 'spot price' and 'list price'"),
        ("T4: 1\nT4: 2", "line 2: 'T4' costs 2, but 1 on line 1"),
        ("T4,\nL4,1", "line 1: 'T4' has no price"),
        ("model,price\n,1", "has no model"),
        ("T4,-1", "negative"),
        ("T4: .inf", "not a number"),
        ("T4,1e999", "not a number"),
        ("model,price (credits)\nT4,4", "line 1: 'credits' in the price's header"),
        ("model,purchase price\nT4,90", "line 1: 'purchase' in"),
        ("GPU;Prix par an (€)\nT4;90", "line 1: 'Prix par an (€)' is not a price per hour"),
        ("GPU;Costo al mese\nT4;90", "line 1: the header 'GPU, Costo al mese' names no price"),
        ("Karta;Cena;Uwagi\nT4;4,25;x", "line 1: the header 'Karta, Cena, Uwagi' names no model"),
        ("model,price\nT4,$250", "line 2: the price '$250' is too high"),
        ("T4: 250", "too high"),
        ("model,price/h\nL4,1\nmodel,price per day\nT4,9", "line 3: 'price per day' is not a price per hour"),
        pytest.param("T4,1\n" * 5001, "more than 5,000 prices", id="too many"),
        ("T4,n/a", "not a number"),
        ("GPU;€/a\nT4;90", "not a price per hour"),
        pytest.param("model,price" + ",a" * 500 + "\nT4,1" * 500, "more than 200,000 cells", id="too wide"),
        ("T4: [", "YAML is malformed"),
        ("model,price\n", "has no prices"),
        ("", "has no prices"),
        ("PK\x03\x04", "Excel workbook"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(load_prices, text, expected):
    with pytest.raises(errors.GpuTopError) as caught:
        load_prices(text)
    assert expected in caught.value.problem.reason
    assert caught.value.problem.remedy
