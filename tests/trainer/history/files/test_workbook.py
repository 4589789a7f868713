import io
import struct
import zipfile

import pytest
import xlsxwriter

from edge.errors import InputError
from tests.histories import column, notes, wave


def workbook(change):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["time", *range(1710288000, 1710291000, 60)])
        sheet.write_column(0, 1, ["a", *wave(50)])
        change(book, sheet)
    return file.getvalue()


def zipped(name, content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize("cell", ["AZ1048576", "XFD1048576", "XFD9000"])
@pytest.mark.parametrize("value", ["x", 1.5, "=1+1"])
def test_a_stray_cell_that_would_take_gigabytes_is_named(read, cell, value):
    with pytest.raises(InputError, match=f"stray cell at {cell}, far from its other 102 cells"):
        read(workbook(lambda book, sheet: sheet.write(cell, value)))


@pytest.mark.parametrize("cell", ["H30", "Z20000"])
def test_a_nearer_stray_cell_is_left_out_with_a_note(read, cell):
    history = read(workbook(lambda book, sheet: sheet.write(cell, "x")))
    assert column(history, "a") == wave(50) and "left out" in notes(history)


def test_a_far_cell_with_only_a_format_costs_nothing(read):
    data = workbook(lambda b, s: s.write_blank("XFD1048576", None, b.add_format({"bold": True})))
    assert column(read(data), "a") == wave(50)


def test_a_stray_cell_is_found_in_opendocument_and_binary_workbooks(read):
    cell = '<table:table-cell office:value-type="float" office:value="1"/>'
    gap = '<table:table-cell table:number-columns-repeated="51"/>'
    content = f"""<table:table><table:table-row>{cell * 3}</table:table-row>
        <table:table-row table:number-rows-repeated="999998">{gap}</table:table-row>
        <table:table-row>{gap}{cell}</table:table-row></table:table>"""
    records = b"".join(
        b"\x00\x04" + struct.pack("<I", row) + b"\x05\x10" + struct.pack("<IId", at, 0, 1.5)
        for row, at in [(0, 0), (0, 1), (1, 0), (999_999, 51)]
    )
    for data in (zipped("content.xml", content), zipped("xl/worksheets/sheet1.bin", records)):
        with pytest.raises(InputError, match="stray cell at AZ1000000"):
            read(data)


def test_a_hidden_worksheet_is_left_out_with_a_note(read):
    def hide(book, sheet):
        hidden = book.add_worksheet("old")
        hidden.write_column(0, 0, ["b", 1, 2])
        hidden.hide()

    assert "worksheet old: is hidden; left out" in notes(read(workbook(hide)))
