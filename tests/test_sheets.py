"""Tables and labels, as historians, spreadsheets and people save them."""

import gzip

import numpy as np
import pytest

from stillwell.core.errors import StillwellError
from stillwell.core.events import Event
from stillwell.features.exports import own_windows
from stillwell.ingest.inputs import Inputs
from stillwell.ingest.sheets import sheet
from stillwell.ingest.sheets.labels import read_labels
from stillwell.ingest.sheets.times import Calendar

CLEAN = "Time,Level,Pump\n2026-03-25 14:00:00,1234.5,1\n2026-03-25 14:01:00,0.25,0\n"
LABELS = "start,end,label\n2026-03-25 14:00,2026-03-25 14:05,scan\n"
START_S = 1_774_447_200


@pytest.fixture
def read(tmp_path):
    def read(content, **calendar):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Inputs([path], **calendar)

    return read


def seconds(inputs):
    return (inputs.export.ts_ns // 10**9 - START_S).tolist()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        gzip.compress(CLEAN.encode()),
        "Plant export,,\nMade on,2026-04-01,\n\n" + CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("Pump\n", "Pump\n,m,\n"),
        CLEAN.replace("\n", ",\n").replace(",L", ", L"),
        CLEAN.replace("1234.5,1", '"1,234.5",TRUE').replace(",0\n", ",off\n"),
        CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        CLEAN.replace("Time", "Date,Time").replace("25 14", "25,14"),
        CLEAN + CLEAN[:16],
        "No.,Tag,Timestamp,Value\n"
        + "".join(
            f"0,{tag},2026-03-25 14:0{n // 2}:00,{value}\n"
            for n, (tag, value) in enumerate(
                zip(["Level", "Pump"] * 2, (1234.5, 1, 0.25, 0), strict=True)
            )
        ),
        CLEAN[:16] + "".join(reversed(CLEAN.splitlines(keepends=True)[1:])),
        "".join(f"{n},{line}\n" for n, line in zip(("", 0, 1), CLEAN.splitlines(), strict=True)),
    ],
    ids=range(14),
)
def test_a_table_saved_another_way_reads_the_same(read, content):
    inputs = read(content)
    assert (inputs.export.names, seconds(inputs)) == (["Level", "Pump"], [0, 60])
    assert inputs.export.values.tolist() == [[1234.5, 1], [0.25, 0]]
    assert not inputs.warnings


@pytest.mark.parametrize(
    "time",
    [
        "2026-03-25T14:00:00Z",
        "2026-03-25T15:30:00.25+01:30",
        "2026/3/25 14:00",
        "25/03/26 14",
        "3/25/2026 2:00:00 PM",
        "25.03.2026 14:00:00,5",
        "25-Mar-2026 14:00",
        '"March 25, 2026 2:00 pm"',
        "1774447200",
        "202603251400",
        "1774447200000",
    ],
)
def test_times_as_people_write_them(read, time):
    assert seconds(read(f"stamp;Level\n{time};1\n")) == [0]


def test_midnight_shows_whether_the_day_or_the_month_comes_first(read):
    assert np.diff(seconds(read("Time,A\n03/04/2026 23:00,1\n03/05/2026 00:00,1\n"))) == 3600
    assert np.diff(seconds(read("Time,A\n04/03/2026 23:00,1\n05/03/2026 00:00,1\n"))) == 3600
    assert np.diff(seconds(read("Time,A\n26-03-13 23:00,1\n26-03-14 00:00,1\n"))) == 3600
    assert seconds(read("Time,A\n04/03/2026 14:00,1\n", date_order="mdy")) == [9 * 86400]


def test_the_hour_that_comes_twice_is_told_apart_by_order(read):
    rows = "".join(
        f"2026-10-25 {time},1\n" for time in ("02:00", "02:30", "02:00", "02:30", "03:00")
    )
    for lines in (rows, "".join(reversed(rows.splitlines(keepends=True)))):
        inputs = read("Time,A\n" + lines, timezone="Europe/Rome")
        assert np.diff(seconds(inputs)).tolist() == [1800] * 4


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            "Time,A\n04/03/2026 14:00,1\n",
            "row 2: `04/03/2026 14:00` could have the day or the month",
        ),
        (CLEAN + "\nyesterday,1,1\n", "row 5: `yesterday` is not a time"),
        ("Time,A\n46106.5,1\n", "is not a time"),
        (CLEAN.replace("Pump", "level"), "2 columns named `level`"),
        (CLEAN + "2026-03-25 14:02:00,1,2,3\n", "row 4 has more cells"),
        ("Time;A\n2026-03-25 14:00;1,234\n", "decimal comma or a thousands separator"),
        ("Time;A;B\n2026-03-25 14:00;1,5;2.5\n", "mixes decimal points"),
        (CLEAN + "Time,Pump,Level\n", "row 4 is a header with other columns"),
        ("Time,A\n26-03-13 14:00,1\n", "set `date_order`"),
        (CLEAN[:16], "has no rows"),
        ("Level,Pump\n1,2\n3,4\n", "no header row with a column of times"),
        (gzip.compress(CLEAN.encode() * 999)[:-20], "damaged"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_an_ambiguous_or_broken_table_names_the_cause(read, content, cause):
    with pytest.raises(StillwellError, match=cause):
        read(content)


def test_files_that_disagree_about_a_column_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN)
    (tmp_path / "b.csv").write_text(CLEAN.replace("1234.5", "7").replace("0.25", "8"))
    with pytest.raises(StillwellError, match="other values for `Level`"):
        Inputs([tmp_path])


def test_batches_of_any_size_give_the_same_table(read, monkeypatch):
    text = CLEAN + '2026-03-25 14:02:00,"\n7",1\n'
    whole = read(text).export.values
    monkeypatch.setattr(sheet, "_BATCH", 5)
    assert read(text).export.values.tolist() == whole.tolist()
    assert whole[2, 0] == 7


def test_text_is_missing_and_is_reported(read):
    inputs = read("Time,A,Note\n2026-03-25 14:00,Bad,fine\n2026-03-25 14:01,2,\n")
    np.testing.assert_equal(inputs.export.values, [[np.nan], [2]])
    assert ["`Bad` in row 2" in text for text in inputs.warnings] == [True, False]


def test_a_name_in_another_encoding_is_reported(read):
    (warning,) = read(CLEAN.replace("Level", "Höhe").encode("cp1252")).warnings
    assert "save it as CSV UTF-8" in warning


def test_a_label_column_gives_events_and_is_no_signal(read):
    labels = ("0,nomal", "1,MITM", "1,MITM", "1,DoS", "0,normal")
    rows = "".join(f"{START_S + n},{n},{label}\n" for n, label in enumerate(labels))
    export = read("Time,A,Lable_n,Label\n" + rows).export
    assert export.names == ["A"]
    assert export.events == [
        Event(START_S + 1, START_S + 2, "mitm"),
        Event(START_S + 3, START_S + 3, "dos"),
    ]


@pytest.mark.parametrize(
    "content",
    [
        LABELS.replace("\n", "\r\n").encode("utf-8-sig"),
        LABELS.replace(",", "\t").encode("utf-16"),
        ("Attacks in March;;\n\n" + LABELS.replace(",", ";").replace("\n", "\n;;\n")).encode(),
        LABELS.replace("2026-03-25", "25.03.2026").encode(),
        LABELS.replace("2026-03-25 14", "3/25/2026 2")
        .replace(",s", " PM,s")
        .replace("0,", "0 PM,")
        .encode(),
    ],
    ids=range(5),
)
def test_labels_saved_another_way_read_the_same(tmp_path, content):
    (tmp_path / "labels").write_bytes(content)
    assert read_labels(tmp_path / "labels", Calendar()) == [Event(START_S, START_S + 300, "scan")]


def test_a_labels_file(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text(f"Start;End;Label;Device\n2026-03-25T14:00:00;{START_S + 5},5;Scan;192.0.2.1\n")
    assert read_labels(path, Calendar()) == [Event(START_S, START_S + 5.5, "scan", "192.0.2.1")]
    path.write_text("start,end,label\n2026-03-25,2026-03-25,x\n3,4.5,y\n")
    spans = [event.end_s - event.start_s for event in read_labels(path, Calendar())]
    assert spans == pytest.approx([1.5, 86400])
    path.write_text("start,end,label\n")
    assert read_labels(path, Calendar()) == []
    path.write_text(f"start,end,label\n{START_S},{START_S - 1},x\n")
    with pytest.raises(StillwellError, match="row 2 ends before it starts"):
        read_labels(path, Calendar())


def test_rows_become_windows_of_their_period(read):
    times = (0, 61, 119, 240, 250, 100_000)
    export = read("Time,A\n" + "".join(f"{START_S + t},{n}\n" for n, t in enumerate(times))).export
    windows = own_windows(export, 60, 3600)
    assert (windows.windows["second"] - START_S).tolist() == [0, 60, 120, 180, 240, 100_000]
    assert windows.windows["fresh"].tolist() == [1, 0, 0, 0, 0, 1]
    np.testing.assert_equal(windows.columns[3:5, 0], [[np.nan] * 3, [3, 4, 4]])
