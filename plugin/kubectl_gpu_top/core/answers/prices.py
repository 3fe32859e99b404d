"""Looks up what a card costs per hour, and works out costs from that."""

import functools
import re
from dataclasses import dataclass

HOURS_PER_MONTH = 720
_BRANDS = {"NVIDIA", "AMD", "INTEL", "TESLA", "GEFORCE", "INSTINCT", "COM"}
_AWS = "AWS on-demand list prices in us-east-1 of 2026-07-20, per GPU of an instance"
_AZURE = "Azure's list price as reported on 2026-05-18"
_COREWEAVE = "CoreWeave's on-demand list price as reported on 2026-09-20, per GPU of an instance"


@dataclass(frozen=True)
class Price:
    model: str  # A card's name must have all of these words, so an empty model matches every card.
    hourly: float
    source: str


BUILT_IN = (
    Price("T4", 0.526, _AWS),
    Price("L4", 0.805, _AWS),
    Price("A10", 1.006, _AWS),
    Price("A10G", 1.006, _AWS),
    Price("L40S", 1.861, _AWS),
    Price("V100 16GB", 3.06, _AWS),
    Price("V100 32GB", 3.90, _AWS),
    Price("A100 40GB", 2.74, _AWS),
    Price("A100 80GB", 3.43, _AWS),
    Price("H100", 6.88, _AWS),
    Price("H200", 7.91, _AWS),
    Price("B200", 14.24, _AWS),
    Price("B300", 17.80, _AWS),
    Price("L40", 1.25, _COREWEAVE),
    Price("GH200", 6.50, _COREWEAVE),
    Price("GB200", 10.50, _COREWEAVE),
    Price("MI300X", 6.00, _AZURE),
)


@dataclass(frozen=True)
class Table:
    """Holds the user's own prices. Without any, the built-in ones apply; the two are never mixed."""

    user_prices: tuple[Price, ...] = ()
    currency: str | None = "USD"  # It is None if the user stated none.

    def find(self, model: str | None, memory_total_bytes: int | None = None) -> Price | None:
        """Returns the price with the most words that are all in the card's name, or None if there is none."""
        card = _card_words(model or "", memory_total_bytes)
        if card not in self._cache:
            prices = self.user_prices or (() if is_vgpu(card) else BUILT_IN)
            matches = [price for price in prices if words(price.model) <= card]
            self._cache[card] = max(matches, key=lambda price: len(words(price.model)), default=None)
        return self._cache[card]

    @functools.cached_property
    def _cache(self) -> dict[frozenset[str], Price | None]:
        return {}


def cost(price: Price | None, card_hours: float | None) -> float | None:
    """Returns what so many hours of a whole card cost. For the hourly cost of part of a card, pass the fraction."""
    return price.hourly * card_hours if price and card_hours is not None else None


def hourly_and_monthly(hourly_cost: float | None) -> tuple[float | None, float | None]:
    """Returns an hourly cost and that of a month, rounded as every answer gives them."""
    if hourly_cost is None:
        return None, None
    return round(hourly_cost, 6), round(hourly_cost * HOURS_PER_MONTH, 4)


def words(name: str) -> frozenset[str]:
    """Splits a model's name into words, so that an RTX A1000 is no A100. Brands are dropped, as people omit them."""
    all_words = re.findall(r"[^\W_]+", re.sub(r"(?<=\d)\s*GI?B\b", "GB", name.upper()))
    return frozenset(all_words) - _BRANDS or frozenset(all_words)


def is_vgpu(card: frozenset[str]) -> bool:
    """Tells whether a name is that of a virtual GPU, such as T4-4Q, which is an unknown part of a card."""
    return any(re.fullmatch(r"\d+[ABCQ]", word) for word in card)


@functools.lru_cache(maxsize=1024)
def _card_words(model: str, memory_total_bytes: int | None) -> frozenset[str]:
    """Returns the words of the physical card's name, with its memory added if the name lacks it."""
    card = words(re.split(r"[- ]MIG[- ]", model, flags=re.IGNORECASE)[0])
    if memory_total_bytes and not any(word.endswith("GB") for word in card):
        card |= {f"{round(memory_total_bytes / 2**30)}GB"}
    return card
