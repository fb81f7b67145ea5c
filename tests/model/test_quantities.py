import pytest

from scheduler.model.quantity import format_amount, format_amounts, parse_amounts


@pytest.mark.parametrize(
    ("resource", "quantity", "amount"),
    [
        ("cpu", "2", 2000),
        ("cpu", "100m", 100),
        ("cpu", 0.1, 100),
        ("cpu", ".5", 500),
        ("cpu", "1.", 1000),
        ("cpu", "+1", 1000),
        ("cpu", "1500u", 2),
        ("cpu", "1n", 1),
        ("cpu", "1e-30", 1),
        ("cpu", "0", 0),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "1G", 10**9),
        ("memory", "1k", 1000),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E", 10**18),
        ("memory", "1E3", 1000),
        ("memory", "100m", 1),
        ("memory", "9Ei", 9 * 2**60),
        ("memory", "9007199254740993", 2**53 + 1),
        ("example.com/gpu", 4, 4),
    ],
)
def test_quantities_are_exact_and_round_up(resource, quantity, amount):
    assert parse_amounts({resource: quantity}) == {resource: amount}


@pytest.mark.parametrize("quantity", ["", ".", "Gi", "1GB", "1K", "1 Gi", "1e", "1\n", "0x10", "1e999999", "9" * 200])
def test_other_text_is_refused(quantity):
    with pytest.raises(ValueError, match="quantity"):
        parse_amounts({"memory": quantity})


@pytest.mark.parametrize(
    ("resource", "text"),
    [("cpu", "2"), ("cpu", "1500m"), ("memory", "1536Mi"), ("memory", "1000"), ("memory", "0"), ("a.io/b", "1024")],
)
def test_amounts_read_as_they_were_written(resource, text):
    assert format_amount(resource, parse_amounts({resource: text})[resource]) == text


@pytest.mark.parametrize(
    ("resource", "amounts", "written"),
    [
        ("cpu", (1, 1500, 0, 40_000), "0.001 1.5 0 40"),
        ("memory", (2**29, 0, 16_310_108 * 2**10), "0.5Gi 0Gi 15.55Gi"),
        ("memory", (2**20, 2**34), "1Mi 16384Mi"),
        ("memory", (0, 0), "0 0"),
        ("example.com/gpu", (10, 2048), "10 2048"),
    ],
)
def test_amounts_in_one_line_share_a_unit(resource, amounts, written):
    assert format_amounts(resource, *amounts) == written.split()
