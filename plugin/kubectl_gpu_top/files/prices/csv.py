"""Finds the rows of a table, whatever its delimiter and whatever stands around it."""

import csv
import io
import math
import re

from kubectl_gpu_top.files.prices import amounts, columns, labels
from kubectl_gpu_top.files.prices.sheet import Context, Row, RowError, Sheet, is_entry

_Cells = tuple[str, ...]
_Record = tuple[int, _Cells]  # The number is the line's.

_COMMENT = re.compile(r'^[ \t]*("?#|//)(?![,;\t|] ?\w)(.*)', re.MULTILINE)  # A column may be called #.
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|average):?", re.IGNORECASE)
_MAX_CELLS = 200_000
_SAMPLE_CHARACTERS = 20_000  # The delimiter shows in the first rows.


def read(text: str) -> Sheet:
    table = _COMMENT.sub("", text)
    delimiter = _delimiter(text, table)
    sheet = Sheet(decimal_mark="." if delimiter == "," else None)
    for line, content in enumerate(text.split("\n"), 1):
        if comment := _COMMENT.match(content):
            sheet.remark(line, comment[2].strip('#",;\t'))
    records = _records(table, delimiter)
    if records and len(records) * max(len(cells) for _, cells in records) > _MAX_CELLS:
        reason = f"the table has more than {_MAX_CELLS:,} cells"
        raise RowError(records[-1][0], reason, "Keep only your models and their prices.")
    headers = _header_indexes(records)
    if not headers:
        _read_pairs(records, sheet)
        return sheet
    for record in records[: headers[0]]:
        _remark(record, sheet)
    for start, end in _spans(headers, records):
        _read_table(records[start], records[start + 1 : end], sheet)
    return sheet


def _delimiter(text: str, table: str) -> str:
    """Returns the delimiter that Excel's `sep=` line states, or else the one that splits the table best."""
    if stated := re.match(r'\s*"?sep=([^\n"])"?', text, re.IGNORECASE):
        return stated[1]
    sample = table.lstrip()[:_SAMPLE_CHARACTERS]
    # The comma comes last and so loses a tie, since it may be a decimal mark.
    return max("\t;|,", key=lambda delimiter: _score(_records(sample, delimiter)))


def _header_indexes(records: list[_Record]) -> list[int]:
    """Finds the records that look like a header and have a price below them."""
    starts = [index for index, (_, cells) in enumerate(records) if _is_header(cells)]
    return [start for start, end in _spans(starts, records) if any(map(_has_amount, records[start:end]))]


def _spans(starts: list[int], records: list[_Record]) -> list[tuple[int, int]]:
    """Returns where each of a sheet's tables starts and ends. A table ends where the next header is."""
    return list(zip(starts, [*starts[1:], len(records)], strict=False))


def _records(text: str, delimiter: str) -> list[_Record]:
    """Splits the text into records, and leaves out empty rows and rules such as `|---|---|`."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        records = [(reader.line_num, tuple(" ".join(cell.split()) for cell in cells)) for cells in reader]
    except csv.Error as error:
        raise RowError(reader.line_num, f"the table is malformed: {error}") from error
    return [(line, cells) for line, cells in records if "".join(cells).strip("-:= ")]


def _score(records: list[_Record]) -> tuple[bool, bool, bool]:
    """Scores a way of splitting the text. It is better if it yields a header, prices, or at least several columns."""
    split = [record for record in records if len(record[1]) > 1]
    has_header, has_prices = any(_is_header(cells) for _, cells in split), any(map(_has_amount, split))
    return has_header and has_prices, has_header or has_prices, bool(split)


def _has_amount(record: _Record) -> bool:
    return any(map(amounts.parse, record[1]))


def _is_header(cells: _Cells) -> bool:
    return not any(map(amounts.parse, cells)) and all(columns.candidates(cells))


def _remark(record: _Record, sheet: Sheet) -> None:
    """Keeps a row that has no price, as a field such as `currency,EUR` or else as a remark."""
    line, cells = record
    filled = [cell for cell in cells if cell]
    if len(filled) != 2 or not sheet.context.add_field(line, *filled):
        sheet.remark(line, ", ".join(filled))


def _read_table(header: _Record, body: list[_Record], sheet: Sheet) -> None:
    """Adds a table's rows to the sheet. Totals are skipped, and section titles and footnotes become remarks."""
    header_line, names = header
    model, price = columns.choose(header_line, names)
    body = [(line, cells + ("",) * (len(names) - len(cells))) for line, cells in body]
    if not body[0][1][model] and not _has_amount(body[0]):  # A row of units goes on with the header.
        header_line, units = body.pop(0)
        names = tuple(f"{name} {unit}".strip() for name, unit in zip(names, units, strict=False))
    last_entry_line = max((line for line, cells in body if is_entry(cells[model], cells[price])), default=math.inf)
    for line, cells in body:
        filled = [cell for cell in cells if cell]
        if _TOTAL.fullmatch(filled[0]):
            continue
        if not is_entry(cells[model], cells[price]) and (len(filled) == 1 or line > last_entry_line):
            _remark((line, cells), sheet)
        elif any(cells[len(names) :]):
            raise _too_many_columns(line, filled, len(names))
        else:
            sheet.rows.append(columns.row(header_line, names, line, cells))


def _read_pairs(records: list[_Record], sheet: Sheet) -> None:
    """Reads a table without a header, in which a row is a model and its price."""
    for line, cells in records:
        filled = [cell for cell in cells if cell]
        model, price, *rest = *filled, ""
        if _TOTAL.fullmatch(model):
            continue
        if is_entry(model, price) or (price and amounts.parse(model)):
            if any(rest):
                raise _too_many_columns(line, filled, 2)
            sheet.rows.append(Row(line, model, price, Context()))
        elif not price or sheet.rows or labels.words(model) & labels.PRICE:
            _remark((line, cells), sheet)
        elif any(rest) or not sheet.context.add_field(line, model, price):
            columns.choose(line, cells)  # This is a header that we don't understand, and the error says why.


def _too_many_columns(line: int, cells: list[str], most: int) -> RowError:
    remedy = "Put quotes around a number that has a comma, and name every column in a header, as in model,price,note."
    return RowError(line, f"{','.join(cells)[:80]!r} has more than {most} columns", remedy)
