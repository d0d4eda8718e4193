import csv
import gzip
import io
from datetime import UTC, date, datetime

import dask
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamreg as sr
from streamreg.errors import StreamregError
from streamreg.sources import NUMERIC_TEXT, data_columns, open_source
from streamreg.sources.formats import blocks
from streamreg.sources.storage import DataFile, LocalStorage
from tests.sources.reading import batches, row_numbers, values

CLEAN = "x,g\n1.5,EU\n2,NA\n"


@pytest.fixture
def save(tmp_path):
    def save(content, name="a.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), "a.csv"),
        (CLEAN.replace(",", "\t"), "a.tsv"),
        (gzip.compress(CLEAN.encode(), mtime=0), "a.CSV.GZ"),
        (CLEAN.replace(",", ";").replace(".", ","), "a.csv"),
        (CLEAN.replace("\n", "\n\n"), "a.csv"),
        (CLEAN.replace(",", " , "), "a.txt"),
        ("Sales\n\n" + CLEAN, "a.csv"),
        ("Sales,\n,\n" + CLEAN, "a.csv"),
        ('"","x","g"\n"1",1.5,"EU"\n"2",2,"NA"\n', "a.csv"),
        (CLEAN, "it's [1]*?.csv"),
        (CLEAN.replace(",", "|"), "a.psv"),
        ('"x" "g"\n"1" 1.5 "EU"\n"2" 2 "NA"\n', "a.txt"),
        ('"x","g"\n"1",1.5,"EU"\n"2",2,"NA"\n', "a.csv"),
        ("x\tg\nfirst\t1.5\tEU\nsecond\t2\tNA\n", "a.tsv"),
        ("\ufeffsep=;\r\n" + CLEAN.replace(",", ";"), "a.csv"),
        ("x,g,\n1.5,EU\n2,NA\n", "a.csv"),
        ("x,g\n1.5,EU,\n2,NA,\n", "a.csv"),
        ("Title,\n\n" + CLEAN, "a.csv"),
        ("# A long licence\n" * 100 + "# Site, 19.5, 155.6\n" + CLEAN, "a.csv"),
        ("Account,12\nYear,2024\n\n,x,g\n0,1.5,EU\n1,2,NA\n", "a.csv"),
        ("Sales, by region, in euros\n2024\n" + CLEAN, "a.csv"),
        ("x,g\r\n1.5,EU\n2,NA\r", "a.csv"),
        (CLEAN.replace("\n", "\r"), "a.csv"),
        (CLEAN.replace("\n", "\r\r\n"), "a.csv"),
        ("x,g\n1.5,EU\n  \n2,NA\n \t", "a.csv"),
        ('x, "g"\n "1.5" , "EU"\n"2", "NA" ', "a.csv"),
        (gzip.compress(b"x,g\n1.5,E", mtime=0) + gzip.compress(b"U\n2,NA", mtime=0), "a.csv.gz"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_files_as_people_save_them(save, content, name):
    save("x,g\n9,other\n", "it's 1ab.csv")
    path = save(content, name)
    assert data_columns(open_source(path).schema()) == ["x", "g"]
    assert batches(path, "g", "x")[0].data.to_pydict() == {"g": ["EU", "NA"], "x": [1.5, 2]}


def test_late_surprises(save):
    path = save("x,g,e\n" + "1234,NA,\n" * 150_000 + '1.5,"E,U",7\nNA,,NA\n')
    found = batches(path, "x", "g", "e")
    assert row_numbers(found) == list(range(150_002))
    last = found[-1].data[-3:].to_pydict()
    assert last == {"x": [1234, 1.5, None], "g": ["NA", "E,U", None], "e": [None, 7, None]}


def test_a_file_of_the_one_region_na(save):
    source = open_source([save("x,g\n1,NA\n"), save(CLEAN, "b.csv")])
    assert source.schema(["g"]).field("g").type == "string"
    assert values(source, "g", dictionaries=frozenset("g")) == ["NA", "EU", "NA"]


def test_labels_stay_exact(save):
    (batch,) = batches(save("i,x\n9007199254740993,1\n007,1\nNA,1\n"), "i", labels=frozenset("i"))
    assert batch.data["i"].to_pylist() == ["9007199254740993", "007", None]
    assert batch.data.schema.field("i").metadata == NUMERIC_TEXT


def test_no_row_is_taken_for_a_comment_or_a_quotation(save):
    assert values(save("g,x\n#1,1\n'a,2\nb',3\n"), "x") == [1, 2, 3]


def test_times_booleans_and_partitions(tmp_path, save):
    (tmp_path / "k=1").mkdir()
    path = save(
        "d,t,z,b\n2020-01-02,2020-01-02 03:04,2020-01-02T03:00:00+02:00,TRUE\n", "k=1/a.csv"
    )
    assert [values(path, name)[0] for name in "dtzbk"] == [
        date(2020, 1, 2),
        datetime(2020, 1, 2, 3, 4),
        datetime(2020, 1, 2, 1, tzinfo=UTC),
        True,
        "1",
    ]


@pytest.mark.parametrize(
    "day",
    [
        *("%Y/%m/%d", "%Y-%-m-%-d", "%d.%m.%Y", "%d/%m/%Y", "%-m/%-d/%Y", "%m-%d-%Y"),
        *("%d-%b-%Y", "%d%^b%Y", "%b %-d, %Y", "%-d %B %Y"),
    ],
)
@pytest.mark.parametrize("clock", ["", " %-H:%M", " %H:%M:%S.%f", " %I:%M:%S %p"])
def test_dates_as_people_write_them(save, day, clock):
    """Only the last shows which number is the month."""
    times = [datetime(2024, 5, 2, 0, 30)] * 3000 + [datetime(2024, 1, 31, 18, 5)]
    path = save("d,x\n" + "".join(f'"{time:{day}{clock}}",1\n' for time in times) + "NA,1\n")
    assert values(path, "d") == [*(time if clock else time.date() for time in times), None]


@pytest.mark.parametrize("codes", [["1.2.10", "1.3.11"], ["12-34-5678", "10-11-2012"], ["May"]])
def test_codes_are_not_dates(save, codes):
    assert values(save("g,x\n" + "".join(f"{code},1\n" for code in codes)), "g") == codes


def test_a_zone_written_as_utc(save):
    assert values(save("t,x\n2020-01-02 03:04:05 UTC,1\n"), "t") == [
        datetime(2020, 1, 2, 3, 4, 5, tzinfo=UTC)
    ]


def test_total_may_be_a_label(save):
    assert values(save("g,x\nBP,1\nShell,2\nTotal,4\n"), "x") == [1, 2, 4]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("x,x\n1,2\n", "several columns named 'x'"),
        ("x,g\n1,a\n2\n3,c\n", "Line 3 .* 1 fields"),
        ("x,g\n1,a\n2,b\n3,c,d\n", "Line 4 .* more fields"),
        ("x,g\n" + "1,a\n" * 9000 + "oops,a\n", "'x' .* has 'oops'"),
        ("x,g\n" + "2020-01-02,a\n" * 9000 + "2020-01-02 03:04:05,a\n", "03:04:05"),
        ("x,g\n" + "1,a\n" * 9000 + "1,a,b\n", "Line 9002"),
        ('x,g\n"1,234",a\n5,b\n', "formatted numbers, such as '1,234'"),
        ("x;y\n1.234;0,5\n", "formatted numbers"),
        ("id,x,g\n1,2,a\n2,3,b\nTotal,5,\n", "row of totals"),
        ("g,x\n" + "a,0.1\n" * 9000 + "Total,900\n", "row of totals"),
        ("g;x\na;-1,5\nb;-2\nSum;-3,5\n;\n", "row of totals"),
        ("x,g\n01/02/2024,a\n", "'01/02/2024', and none shows whether the day"),
        ("x,g\n13/02/2024,a\n02/13/2024,a\n", "spelling is mixed"),
        ("x,g\n31/01/24,a\n", "without the century"),
        ("x,g\n31.01.24,a\n", "without the century"),
        ("x,g\n2024-01-30,a\n2024-01-31,a\nsoon,a\n", "'soon' is not one"),
        ("x,g\n" + "31/01/2024,a\n" * 9000 + "31/01/24,a\n", "has '31/01/24'"),
        ("x,g\n31/02/2024,a\n", "has '31/02/2024'"),
        ("x,g\n$5,a\n", "formatted numbers"),
        ("x,g\n1,é\n".encode("latin-1"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (b"x,g\n" + b"1,a\n" * 300_000 + b"1,Caf\xe9\n", "not UTF-8 text, at .*Caf"),
        ("x,g\n" + "1,a\n" * 1500 + "x,g,h\n" + "1,a,b\n" * 100, "Line 1502 .* more fields"),
        ("x,g\n1,a\n\nx,g,h\n" + "1,a,b\n" * 100, "Line 4 .* more fields"),
        ("x,g\na,b\nx,g,h\n" + "1,a,b\n" * 100, "Line 3 .* more fields"),
        ("G,X\na,1\nx,g,h\n" + "1,a,b\n" * 100, "Line 3 .* more fields"),
        ("x,g\n1,5,a\n2,5,b\n", "Line 2 .* more fields"),
        ('x,g\n1,"a\n2,b\n3,c\n', "Line 2 .* quote that is not closed"),
        ('x,g\n1,a\n2,"b\n3,"c\n4,d\n', "Line 3 .* quote that is not closed"),
        ('x,g\n1,"a\nb"\n"1"2,c\n', "Line 4 .* quote that is not closed"),
        ('x,g\n1,"a\n\nb"\n2,"b\n3,"c\n4,"d"\n', "Line 5 .* quote that is not closed"),
        ("x,g\n1,a\n2," + "b" * (9 << 20), "Line 3 .* a row of over 8 MiB"),
        ('x,g\n1,5"\n2,"b', "Line 3 .* quote that is not closed"),
        ('x,g\n1,a\r2,"b\n3,"c\n4,d\n', "Line 3 .* quote that is not closed"),
        ('x,g\n1,a\n2,"b', "Line 3 .* quote that is not closed"),
        ("x,g\n" + "1,a\n" * 3000 + "2024_01,a\n", "'x' in row 3,001 .* has '2024_01'"),
        ("x,g\n" + "1,a\n" * 3000 + "0x10,a\n", "has '0x10'"),
        ("x,g\n" + "true,a\n" * 3000 + "1,a\n", "has '1'"),
        ("x,g\n" + "2024-01-05 01:00,a\n" * 3000 + "24-01-05 01:00,a\n", "has '24-01-05 01:00'"),
        ("x,g\n" + "2024-01-05 01:00,a\n" * 3000 + "2024-01-05 01:00Z,a\n", "has '.*Z'"),
        ("x;g\n" + "1;0,5\n" * 3000 + "1.234;0,5\n", "has '1.234'"),
        ("x,g\n31/01/2024 13:00 PM,a\n", "has '31/01/2024 13:00 PM'"),
        ("x,g\n1,EU\n2,NA\nNA,EU\n", "'g' in row 2 .* 'NA', which may be a label"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_refusals_name_the_file_and_the_cause(save, content, cause):
    with pytest.raises(StreamregError, match=cause) as refusal:
        batches(save(content), "x", "g")
    assert "a.csv" in str(refusal.value)


def test_truncated_gzip(save):
    content = gzip.compress(b"x\n" + b"".join(b"%d\n" % number for number in range(50_000)))
    with pytest.raises(StreamregError, match=r"a\.csv\.gz cannot be read"):
        values(save(content[:-5000], "a.csv.gz"), "x")


def test_gzip_with_a_flipped_bit(save):
    numbers = np.random.default_rng(0).integers(1000, size=3000).tolist()
    content = gzip.compress("".join(f"{n}\n" for n in ["x", *numbers]).encode(), mtime=0)
    for at in [*range(10, len(content), 101), len(content) - 5, len(content) - 1]:
        damaged = bytearray(content)
        damaged[at] ^= 4
        with pytest.raises(StreamregError, match="truncated, corrupt"):
            values(save(bytes(damaged), "a.csv.gz"), "x")


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_a_file_of_several_blocks(save, name):
    """Line breaks in quotes fall on the blocks' ends, and a late fault is still placed."""
    pack = (lambda text: gzip.compress(text.encode(), 1)) if name.endswith("gz") else str
    text = "x,g\n" + "".join(f'{n},"{"a" * 200}\n{n % 3}"\n' for n in range(45_000))
    path = save(pack(text), name)
    assert values(path, "x") == list(range(45_000))
    with pytest.raises(StreamregError, match="Line 90002 "):
        values(save(pack(text + "1\n"), name), "x")


@pytest.mark.parametrize("odd_row", [b"", b"1,2,3\n"])
def test_a_late_bad_checksum_is_the_cause_given(save, odd_row):
    rows = b"1.5,some long label\n" * 300_000
    content = bytearray(gzip.compress(b"x,g\n" + rows + odd_row + rows, 1))
    content[-6] ^= 1
    with pytest.raises(StreamregError, match="truncated, corrupt"):
        values(save(bytes(content), "a.csv.gz"), "x")


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    body=st.lists(st.lists(st.text('ab ,"\n\ré', max_size=4), min_size=2, max_size=2), max_size=8),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    step=st.integers(1, 60),
)
def test_cells_are_those_written_wherever_blocks_end(tmp_path_factory, body, quoting, step):
    body = [["a", "b"], *body]
    csv.writer(text := io.StringIO(), quoting=quoting).writerows([["g", "h"], *body])
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    size = path.write_bytes(text.getvalue().encode())
    file = blocks.TextFile(DataFile(str(path), size, "", format="text"), LocalStorage())
    tables = file.tables({0: pa.string(), 1: pa.string()}, step=step)
    assert [[g.as_py(), h.as_py()] for t in tables for g, h in zip(*t, strict=True)] == body


def test_inch_marks_are_not_quotes(save):
    assert values(save('g,x\n5" nail,1\nbolt,2\n6",3\n'), "g") == ['5" nail', "bolt", '6"']


def test_a_late_decimal_comma(save):
    path = save("x;y\n" + "1;0,5\n" * 3000 + "1,5;2\n")
    assert values(path, "x")[-2:] == [1, 1.5]


def test_the_end_of_a_day(save):
    path = save("t,x\n2020-01-31 24:00:00,1\nNA,1\n2020-01-31 23:24:00,1\n")
    assert values(path, "t") == [datetime(2020, 2, 1), None, datetime(2020, 1, 31, 23, 24)]


def test_times_to_the_nanosecond_and_around_noon(save):
    assert values(save("t,x\n2020-01-02T03:04:05.123456789,1\n"), "t")[0].microsecond == 123456
    clocks = ["12:05 AM", "1:05 am", "12:05 PM", "11:05 pm"]
    path = save("t,x\n" + "".join(f"1/31/2024 {clock},1\n" for clock in clocks) + "2/1/2024,1\n")
    assert [time.hour for time in values(path, "t")] == [0, 1, 12, 23, 0]


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ('"","x","g"\n"1",1,"TX"\n"2",NA,NA\n"3",3,"NA"\n', ["TX", None, "NA"]),
        ('x,g\n1,"TX"\n2,NULL\n3,"NULL"\n4,""\n', ["TX", None, "NULL", None]),
        ("x,g\n1,TX\n2,\\N\n3,#N/A\n4,NaN\n5,None\n", ["TX", None, None, None, "None"]),
        ('x,g\n1,"Paris, TX"\n2,NA\n', ["Paris, TX", "NA"]),
    ],
)
def test_marks_of_missing_text(save, content, labels):
    assert values(save(content), "g") == labels


@pytest.mark.parametrize(
    ("codes", "levels"),
    [
        (['"0110"', '"110"', '"250.1"', '"250.10"'], 4),
        (["0110", "110", "7"], 3),
        (["0110", "00110", "7"], 3),
        (["12", "12.0", "007", "0", "0.0", "0.5", ".5"], 4),
    ],
)
def test_codes_that_differ_stay_apart(save, codes, levels):
    rows = "".join(f"{n * n % 7},{n},{code}\n" for n, code in enumerate(codes * 4))
    path = save("y,x,code\n" + rows)
    assert len(sr.ols("y ~ 0 + C(code)", path).params) == levels
    assert sr.ols("y ~ x | code", path).df_resid == 4 * len(codes) - levels - 1
    assert list(sr.ols("y ~ code", path).params.index) == ["Intercept", "code"]


def test_a_column_in_another_letter_case(save):
    assert values(save("X,G\nNA,a\n" + ",a\n" * 3000 + "1,a\n"), "x")[-1] == 1


@pytest.mark.parametrize("formula", ["x ~ y", "y ~ np.log(x)", "y ~ x"])
@pytest.mark.parametrize("clean_rows", [3, 3000])
def test_a_word_among_numbers_is_named_wherever_it_is(save, formula, clean_rows):
    path = save("y,x\n" + "".join(f"{n % 7},{n + 1}\n" for n in range(clean_rows)) + "1,#DIV/0!\n")
    with pytest.raises(StreamregError, match="'#DIV/0!'"):
        sr.ols(formula, path)


def test_an_absorbed_effect_keeps_a_file_of_the_one_region_na(save):
    files = [save("y,x,g\n1,1,EU\n2,3,EU\n4,2,EU\n"), save("y,x,g\n1,5,NA\n2,3,NA\n", "b.csv")]
    assert sr.ols("y ~ x | g", files).nobs == 5


def test_the_same_bits_on_any_number_of_workers(save):
    rng = np.random.default_rng(0)
    rows = [f"{y:.9f},{x:.9f},g{int(9 * x)}\n" for y, x in rng.random((60_000, 2))]
    files = [save("y,x,g\n" + "".join(rows[n:] * 3), f"{n}.csv") for n in range(3)]
    with dask.config.set(num_workers=3):
        threaded = sr.ols("y ~ x + g", files, scheduler="threads")
    assert threaded.params.equals(sr.ols("y ~ x + g", files, scheduler="sync").params)


@pytest.mark.parametrize(("first", "last"), [("110", "0110"), ("0110", "110"), ("0110", "00110")])
def test_a_code_is_not_merged_with_its_twin_in_a_later_block(save, first, last):
    text = f"y,code,note\n1,{first},\n" + f"2,7000,{'a' * 3000}\n" * 3000
    with pytest.raises(StreamregError, match=r"'code' in row .*a.csv has '0+110', and the same"):
        sr.ols("y ~ C(code)", save(f"{text}3,{last},\n"))
    assert len(sr.ols("y ~ C(code)", save(f"{text}3,{last[:-1]},\n")).params) == 3


def test_twins_may_be_numbers_or_be_carried_along(save, tmp_path):
    path = save("y,code\n" + "1,110\n2,7\n" * 1500 + "3,0110\n")
    assert sr.ols("y ~ code", path).nobs == 3001
    sr.ols("y ~ 1", path).write_predictions(path, tmp_path / "out", keep=["code"])
    assert values(tmp_path / "out", "code")[-1] == "0110"


def test_twins_in_small_files(save):
    files = [save("y,code\n1,110\n2,7\n"), save("y,code\n1,0110\n3,7\n", "b.csv")]
    with pytest.raises(StreamregError, match="'0110', and the same"):
        sr.ols("y ~ C(code)", files)


@pytest.mark.parametrize(
    ("first", "later"),
    [("2024-01-30 08:00", "2024-01-31"), ("unknown", "2024-01-31"), ("maybe", "true")],
)
def test_a_later_file_is_read_as_later_rows_are(save, first, later):
    head, tail = f"y,g\n1,{first}\n2,{first}\n3,{first}\n", f"5,{later}\n"
    whole = sr.ols("y ~ C(g)", save(head + f"4,{first}\n" * 3000 + tail, "whole.csv"))
    parts = [save(head + f"4,{first}\n" * 3000), save("y,g\n" + tail, "b.csv")]
    assert sr.ols("y ~ C(g)", parts).params.to_dict() == pytest.approx(whole.params.to_dict())


def test_a_word_in_a_later_file_of_numbered_levels(save):
    with pytest.raises(StreamregError, match=r"row 2 of .*b.csv has '2A'"):
        sr.ols("y ~ C(g)", [save("y,g\n1,1\n2,2\n"), save("y,g\n1,1\n2,2A\n", "b.csv")])


def test_quotes_that_the_first_rows_do_not_show(save):
    path = save("y,code\n" + "1,\n" * 50 + '1,"250.1"\n2,"250.10"\n' * 2)
    assert len(sr.ols("y ~ C(code)", path).params) == 2
    assert values(save('"x","g"\n' + "1,NA\n" * 50 + "2,EU\n"), "g") == ["NA"] * 50 + ["EU"]


def test_another_separator_in_every_row(save):
    assert values(save("x,g,a;b\n1,2,c;d\n3,4,e;f\n"), "x") == [1, 3]
    assert values(save("x;a, b\n1;2,5\n3;4,5\n"), "x") == [1, 3]


def test_line_breaks_in_quotes_and_blank_lines_need_no_second_parse(save, monkeypatch):
    monkeypatch.delattr(blocks.TextFile, "_checked")
    path = save("x,g\n" + '1,"a\n""b"",\r\nc"\n\n' * 30_000)
    assert values(path, "g") == ['a\n"b",\r\nc'] * 30_000


@pytest.mark.parametrize("quote", ["", '"'])
def test_row_names_can_be_used_by_name(save, quote):
    path = save(",y\n" + "".join(f"{quote}{n % 3}{quote},{n * n}\n" for n in range(9)))
    assert len(sr.ols("y ~ column0", path).params) == 2
    assert len(sr.ols("y ~ C(column0)", path).params) == 3
