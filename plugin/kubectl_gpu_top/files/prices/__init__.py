"""Reads price files. What is understood is accepted, and the rest is refused with its line and what to write.

`csv` and `yaml` collect a file's text in a `sheet.Sheet`, and `price_file` checks that and turns it into prices.
"""
