import gzip
from datetime import UTC, date, datetime

import pytest

from streamreg.errors import StreamregError
from streamreg.sources import NUMERIC_TEXT, data_columns, open_source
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
    ],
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
