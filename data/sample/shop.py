"""A very small shop, with two faults."""

import tomllib
from decimal import Decimal


def load_prices(path):
    with open(path) as file:
        return {name: Decimal(price) for name, price in tomllib.load(file).items()}


def total(prices, order):
    return sum(prices[name] for name in order)
