import pytest

from kubectl_gpu_top.core import errors

PROSE = ["{}\nmodel,price\nL4,2\n", "# {}\nL4,2\n", "L4: 2  # {}\n", 'note: "{}"\nprices:\n  L4: 2\n']
ANYWHERE = [
    "Prices {}\nmodel,price\nL4,2",
    "# {}\nL4,2",
    "L4: 2  # {}",
    "model,price {}\nL4,2",
    "model,price,unit\nL4,2,{}",
    "model,price,note\nL4,2,{}",
    "L4,2 {}",
    "unit: {}\nL4: 2",
    "prices {}:\n  L4: 2",
    "L4:\n  price {}: 2",
    "about:\n  unit: {}\nprices:\n  L4: 2",
]


@pytest.mark.parametrize("layout", ANYWHERE)
@pytest.mark.parametrize(
    ("units", "wanted"),
    [
        ("per day|per week|per month|per year|per minute|per second|USD/day|per GPU-day|per 24h|pro Tag", "per hour"),
        ("per node|per server|per instance|per VM|per 8 GPUs|per 8-GPU node|per 8x|per hour per node", "per card"),
    ],
)
def test_another_unit_is_refused_wherever_it_stands(load_prices, layout, units, wanted):
    line = layout[: layout.index("{}")].count("\n") + 1
    line = 1 if layout.startswith("L4:\n") else line
    for unit in units.split("|"):
        with pytest.raises(errors.GpuTopError, match=f"line {line}: .* is not a price {wanted}"):
            load_prices(layout.format(unit))


@pytest.mark.parametrize(
    "prose",
    [
        "Daily rates",
        "Weekly GPU rental prices",
        "GPU prices (monthly)",
        "All prices are monthly",
        "Prices for one day",
        "GPU prices 2026 per day",
        "Prices per day (24 hours)",
        "Prices from AWS per month",
        "Monatspreise",
        "prices are for 30 days",
        "Unit: day",
        "Prices by the day",
        "Prices per GPU and day",
        "Prices are per day, not per hour",
        "Monthly prices, converted from hourly",
        "8-GPU node prices",
        "Price per DGX",
        "Hourly price of the instance",
        "Prices in k€",
        "Hourly node prices",
        "Prices for the whole server",
        "Prices for 8 GPUs",
        "USD per instance-hour",
        "Hourly prices in cents",
    ],
)
def test_prose_about_another_unit_is_refused(load_prices, prose):
    for layout in PROSE:
        with pytest.raises(errors.GpuTopError, match=r"line 1: .* is not a price"):
            load_prices(layout.format(prose))


@pytest.mark.parametrize(
    "prose",
    [
        "Prices are updated daily",
        "Reviewed once per month",
        "Billed per second",
        "Monthly report",
        "exported from the node pricing sheet",
        "Annual price review",
        "Prices valid for one year",
        "Power + depreciation / 3 years",
        "Second draft of the prices for this year",
        "Prices for the training cluster",
        "Assumes 720 hours per month",
        "Instance prices divided by 8",
        "Price per GPU of an 8-GPU node",
        "https://example.com/instance/day",
    ],
)
def test_prose_may_speak_of_days_and_nodes(load_prices, prose):
    assert {load_prices(layout.format(prose)).find("NVIDIA L4").hourly for layout in PROSE} == {2}


@pytest.mark.parametrize(
    "text",
    [
        "model,price per node,price per GPU\nL4,16,2",
        "Costs per day and per hour\nmodel,daily price,hourly price\nL4,48,2",
        "Cost per month\nmodel,price per hour\nL4,2",
        "instance,model,gpus,price per GPU\ng6.48xlarge,L4,8,2",
        "model,gpu count,price per GPU-hour,contract\nL4,8,2,monthly",
        "L4,2\n8x L4,16\nMI300X,5\nRX 7900 XTX,1\nRTX PRO 6000 Blackwell Server Edition,3",
    ],
)
def test_the_price_of_one_card_for_one_hour_is_found_beside_others(load_prices, text):
    assert load_prices(text).find("NVIDIA L4").hourly == 2


@pytest.mark.parametrize(
    "text",
    [
        "model,price\n8x L4,16",
        "model,price\nL4 x8,16",
        "model,price\n8\xd7L4,16",
        "model,price\nL4 (8 GPUs),16",
        "T4: 1\nL4 node: 16",
        "instance,model,gpu count,price\ng6.48xlarge,L4,8,16",
        "model,gpus,price\nL4,8,16",
        "AcceleratorName,AcceleratorCount,Price\nL4,8,16",
        "model,price,charged\nL4,16,monthly",
        "model,price,billing period\nL4,48,d",
        "\nmodel,price_1mo\nL4,16",
        "\nmodel,monthly price (hourly billing)\nL4,16",
        "\nmodel,price (8x)\nL4,16",
        "\nmodel,price ($/s)\nL4,0.001",
        "\nmodel,price (¢/h)\nL4,200",
        "\nmodel,nodePricePerHour\nL4,16",
        "model,price\n,USD/node\nL4,16",
        "# hourly\nmodel,price per week\nL4,16",
    ],
)
def test_a_row_for_several_cards_or_hours_is_refused(load_prices, text):
    with pytest.raises(
        errors.GpuTopError, match=r"line 2: .*(is not a price|more than one card|all of them|is unknown)"
    ):
        load_prices(text)


@pytest.mark.parametrize(
    ("column", "value"),
    [("hours", "24"), ("Days", "1"), ("months", "12"), ("Periodo", "día"), ("Zeitraum", "Woche"), ("n", "al giorno")],
)
def test_a_column_that_gives_a_period_is_not_ignored(load_prices, column, value):
    with pytest.raises(errors.GpuTopError, match=r"line 2: .* is not a price per hour"):
        load_prices(f"model,price,{column}\nH100,55,{value}")


@pytest.mark.parametrize("sheet", ["model,price,hours\nL4,2,1", "model,price per hour,hours\nL4,2,720"])
def test_a_column_of_hours_leaves_an_hourly_price_alone(load_prices, sheet):
    assert load_prices(sheet) == load_prices("L4,2")
