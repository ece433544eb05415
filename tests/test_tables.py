"""A file saved in any usual way gives the clean file's table, or a message that names the cause."""

import decimal
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from priorscope.tables import options
from priorscope.tables.read import read_table

CLEAN = pd.DataFrame(
    {
        "price": [42000, 38500, 950, 60500],
        "área": [585.5, 0.125, 1306.25, -66.5],
        "town": ["Peñoles", "Köln", "O'Neil", "São Paulo"],
    }
)
COMMAS = CLEAN.to_csv(index=False, lineterminator="\n")
GERMAN = CLEAN.to_csv(index=False, lineterminator="\n", sep=";", decimal=",")
TABS = COMMAS.replace(",", "\t")


@pytest.fixture
def read(tmp_path):
    def write_and_read(contents, name="data.csv", **settings):
        (tmp_path / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return read_table(tmp_path / name, **settings)

    return write_and_read


SAME = {
    "clean": COMMAS,
    "tabs": TABS,
    "bars": COMMAS.replace(",", "|"),
    "semicolons and decimal commas": GERMAN,
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "thousands points": GERMAN.replace("42000", "42.000").replace("1306", "1.306"),
    "thousands spaces": GERMAN.replace("42000", "42\u00a0000").replace("1306", "1\u202f306"),
    "thousands commas": COMMAS.replace("42000", '"42,000"'),
    "byte-order mark": COMMAS.encode("utf-8-sig"),
    "Windows-1252": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "UTF-16": TABS.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": TABS.encode("utf-16-le"),
    "old Mac line ends": COMMAS.replace("\n", "\r"),
    "title": "Sales, by town\n\n" + GERMAN,
    "padded title": "Sales,,\n,,\n" + COMMAS,
    "separator line": "sep=;\n" + GERMAN,
    "empty rows": COMMAS.replace("\n950", "\n\n  \n,,\n950") + ",,\n\n",
    "padding": COMMAS.replace(",", " , "),
    "trailing separators": COMMAS.replace("\n", ",\n"),
    "decomposed accents": COMMAS.replace("á", "a\u0301").replace("ö", "o\u0308"),
    "typeset minus": COMMAS.replace("-", "\u2212"),
    "other spellings": COMMAS.replace("42000", "4.2E+04").replace("950", "+950.0"),
}


@pytest.mark.parametrize("contents", SAME.values(), ids=SAME)
def test_usual_ways_of_saving_give_the_clean_table(read, contents):
    pd.testing.assert_frame_equal(read(contents), CLEAN)


AMBIGUOUS = {
    "point or thousands": ("y;x\n1.250;1\n2.500;2\n", "'1.250' in row 2.*decimal =", {"decimal": ","}, [1250, 2500]),
    "comma or thousands": ('y,x\n"1,250",1\n"2,500",2\n', "ambiguous", {"decimal": ","}, [1.25, 2.5]),
    "word among numbers": ("y,x\n1,1\nlost,2\n3,3\n", "'lost' in row 3.*missing", {"missing": ["lost"]}, [1, None, 3]),
    "row of units": ("y,x\nkg,m\n1,1\n2,2\n", r"'kg' in row 2.*skip_rows = \[2\]", {"skip_rows": [2]}, [1, 2]),
    "units in cells": ("y,x\n1 kg,1\n2 kg,2\n", "'1 kg' in row 2.*text =", {"text": ["y"]}, ["1 kg", "2 kg"]),
    "footnote": ("y,x\n1,1\n2,2\nSource: us\n", r"Row 4 has 1 field.*skip_rows", {"skip_rows": [4]}, [1, 2]),
    "one column of commas": ("y\n1,5\n2,5\n3,5\n", "separator|header_row", {"separator": ";"}, [1.5, 2.5, 3.5]),
    "years as names": ("y,1990\n1,5\n2,6\n", "header_row = 1", {"header_row": 1}, [1, 2]),
    "other code page": ("y,x\nŤ,1\n".encode("cp1250"), "encoding =", {"encoding": "cp1250"}, ["Ť"]),
}


@pytest.mark.parametrize(("contents", "message", "remedy", "expected"), AMBIGUOUS.values(), ids=AMBIGUOUS)
def test_doubt_is_named_and_an_option_settles_it(read, contents, message, remedy, expected):
    with pytest.raises(ValueError, match=f"^data.csv: .*({message})"):
        read(contents)
    pd.testing.assert_series_equal(read(contents, **remedy)["y"], pd.Series(expected, name="y"))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "empty"),
        ("y,x\n", "no data"),
        ("1,2\n3,4\n", "which row names the columns"),
        ("y,x\n1,2\n3,4,5\n6,7\n", "Row 3 has 3 field"),
        ('y,x\n1,"a\n2,b\n', "row 2.*quotation mark"),
        ("y;x\n1,5;1\n2.5;2\n", "mixes decimal marks: '2.5' in row 3 and '1,5' in row 2"),
        ("y,y\n1,2\n", "'y' fits columns 1 .* and 2"),
        ("y,x\n$5,1\n$6,2\n", r"'\$5' in row 2"),
        ("y,x\nCHF 5,1\nCHF 6,2\n", "'CHF 5' in row 2"),
        ("y,x\n50k,1\n60k,2\n", "'50k' in row 2"),
        ("y,x\n50 m2,1\n60m²,2\n", "'50 m2' in row 2"),
        ("y,x\nabout 1.5,1\nabout 2.5,2\n", "'about 1.5' in row 2"),
        ("y,x\n5%,1\n6%,2\n", "'5%' in row 2"),
        ("y,x\n12¹,1\n6,2\n", "'12¹' in row 2"),
        ("y,x\n#DIV/0!,1\n6,2\n", "'#DIV/0!' in row 2"),
        ("y,x\n" + "1,a\n" * 50 + "2,b\0\n", "Row 52 has a NUL"),
        (b"PK\x03\x04\x14\0\0\0\x08\0" + bytes(range(256)), "not a text file"),
    ],
)
def test_faults_are_named(read, contents, message):
    with pytest.raises(ValueError, match=message):
        read(contents)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": "price"}, "columns must be a list"),
        ({"columns": ["prise"]}, "Did you mean 'price'"),
        ({"text": ["twon"]}, "Did you mean 'town'"),
        ({"decimal": ";"}, "decimal must be"),
        ({"separator": "tab"}, "one character"),
        ({"encoding": "klingon"}, "klingon"),
        ({"incomplete": "dorp"}, "Did you mean 'drop'"),
        ({"header_row": 40}, "header_row is 40"),
        ({"sheet": "a"}, "sheet does not apply"),
        ({"name": "data.sav"}, "extension"),
        ({"name": "data.xlsx"}, "Cannot read it as a workbook"),
        ({"name": "data.dta"}, "Cannot read it as a Stata file"),
        ({"name": "data.parquet"}, "Cannot read it as a Parquet file"),
    ],
)
def test_wrong_options_are_named(read, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read(COMMAS, **settings)


@pytest.mark.parametrize("mark", ["", "NA", "n/a", "#N/A", ".", ".a", "NaN", "NULL", "-", "..", "-999.0"])
def test_marks_of_a_missing_number(read, mark):
    assert np.array_equal(read(f"y,x\n1.5,1\n{mark},2\n3,3\n", missing=[-999])["y"], [1.5, np.nan, 3], equal_nan=True)


def test_text_stays_text(read, caplog):
    frame = read("code,when,age,id\nNA,2020Q1,18-24,1A\nDE,2020-01-31,25-34,2B\nZA,01.02.2020,35-44,3C\n")
    assert frame.iloc[0].tolist() == ["NA", "2020Q1", "18-24", "1A"]
    assert not caplog.text
    assert read("zip,x\n01234,1\n", text=["zip"])["zip"][0] == "01234"


def test_na_among_words_is_flagged(read, caplog):
    assert read("owner,x\nyes,1\nNA,2\n")["owner"][1] == "NA"
    assert 'missing = ["NA"]' in caplog.text
    assert read("owner,x\nyes,1\nNA,2\n", missing=["NA"])["owner"].isna().tolist() == [False, True]


@pytest.mark.parametrize("name", ["inf", "BMI", "ID", "ID3", "MZ", "PK", "GIF"])
def test_a_first_name_is_not_taken_for_a_number_or_a_file_signature(read, name):
    assert list(read(f"{name},age\n" + "21.5,40\n" * 20)) == [name, "age"]


def test_columns_match_loosely_and_the_rest_do_no_harm(read):
    frame = read("Group,,Other,\n PRICE ,Lot  Size,junk,junk\n1,2,3,a\n4,5,oops,b\n", columns=["lot size", "price"])
    assert frame.to_dict("list") == {"lot size": [2, 5], "price": [1, 4]}
    assert read("Y,y\n1,2\n", columns=["y"])["y"][0] == 2
    with pytest.raises(ValueError, match="fits columns 1"):
        read("AB,Ab\n1,2\n", columns=["ab"])


def test_no_row_is_lost_without_a_word(read, caplog):
    contents = "Title\ny,x\n1,1\n\n,2\n3,3\nNA,NA\n4,4\n"
    assert len(read(contents)) == 5
    assert "row 2; what is above" in caplog.text
    assert "1 empty row(s), first row 4" in caplog.text
    assert read(contents, incomplete="drop").to_dict("list") == {"y": [1, 3, 4], "x": [1, 3, 4]}
    assert "Dropped 2 of 5 rows" in caplog.text
    with pytest.raises(ValueError, match="2 of 5 rows, first row 5, in column 'y'"):
        read(contents, incomplete="refuse")


def test_a_row_of_totals_is_flagged(read, caplog):
    read("firm,y\nShell,1\nTotal,2\nTotal,3\n")
    assert not caplog.text
    read("firm,y\nShell,1\nBP,2\nTotal,3\n")
    assert "skip_rows = [4]" in caplog.text


def test_large_whole_numbers_cannot_overflow(read):
    assert (read("gdp,x\n20000000000000,1\n")["gdp"] ** 2)[0] == pytest.approx(4e26)


@settings(max_examples=25, deadline=None, database=None)
@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=8), st.sampled_from([",.", ";,", ";.", "\t,"]))
def test_numbers_are_read_exactly(tmp_path_factory, values, style):
    path = tmp_path_factory.mktemp("exact") / "data.csv"
    pd.DataFrame({"y": values, "x": 0.5}).to_csv(path, sep=style[0], decimal=style[1], index=False)
    assert read_table(path)["y"].tolist() == values


def test_excel(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "data.XLSX"
    for row in [[], [None, "Sales"], [], [None, *CLEAN.columns], *([None, *row] for row in CLEAN.values)]:
        book.active.append(row)
    book.active["C6"], book.active["B8"] = "0,125", " 60500"
    book.create_sheet("Read me", 0).append(["price", "in dollars"])
    book.save(path)
    pd.testing.assert_frame_equal(read_table(path), CLEAN)

    other = book.create_sheet("other")
    for row in [["y", "z", "flag"], [1.234, 1, True], ["#N/A", "#DIV/0!", False]]:
        other.append(row)
    book.save(path)
    with pytest.raises(ValueError, match="several sheets: 'Read me', 'Sheet', 'other'"):
        read_table(path)
    with pytest.raises(ValueError, match="'#DIV/0!' in row 3"):
        read_table(path, sheet="other")
    assert np.array_equal(read_table(path, ["y", "flag"]), [[1.234, 1], [np.nan, 0]], equal_nan=True)


def test_stata_keeps_labelled_numbers_numeric(tmp_path, caplog):
    stored = CLEAN.assign(rooms=np.array([100, 2, 2, 100], np.int8))
    stored.to_stata(tmp_path / "data.dta", write_index=False, version=118, value_labels={"rooms": {100: "many"}})
    frame = read_table(tmp_path / "data.dta")
    pd.testing.assert_frame_equal(frame, CLEAN.assign(rooms=[100, 2, 2, 100]))
    assert "value labels (rooms)" in caplog.text
    assert read_table(tmp_path / "data.dta", skip_rows=[1, 3])["price"].tolist() == [38500, 60500]


def test_parquet(tmp_path):
    dates = pd.date_range("2020-01-01", periods=4)
    stored = CLEAN.assign(
        n=pd.array([1, None, 3, 4], "Int64"),
        exact=[decimal.Decimal("1.50")] * 4,
        kind=pd.Categorical([1, 2, 1, 2]).rename_categories(["a", "b"]),
        when=dates,
    )
    stored.set_index("price").to_parquet(tmp_path / "data.parquet")
    expected = stored.assign(n=[1, np.nan, 3, 4], exact=1.5)
    pd.testing.assert_frame_equal(read_table(tmp_path / "data.parquet"), expected)


def test_size_limits(tmp_path, read, monkeypatch):
    CLEAN.to_parquet(tmp_path / "data.parquet")
    CLEAN.to_excel(tmp_path / "data.xlsx", index=False)
    with zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 200_000)
    monkeypatch.setattr(options, "MAX_BYTES", 100_000)
    monkeypatch.setattr(options, "MAX_CELLS", 10)
    for name, unit in [("data.parquet", "cells"), ("data.xlsx", "cells"), ("packed.xlsx", "bytes")]:
        with pytest.raises(ValueError, match=f"{unit}, and the limit is"):
            read_table(tmp_path / name)
    for contents, unit in [(COMMAS, "cells"), ("y" * 200_000, "bytes")]:
        with pytest.raises(ValueError, match=f"{unit}, and the limit is"):
            read(contents)
