import numpy as np
import pandas as pd
import pytest

from mbbench.data.readers import read_log
from mbbench.errors import InputError
from tests.helpers import log_of

HEADER = "user,item,category,behavior,timestamp\n"
ROWS = (
    "1,10,5,pv,1500000000\n2,11,6,fav,1500000060\n1,11,6,cart,1500000120\n1,10,5,buy,1500000180\n"
)
MANY = "".join(f"{n},10,5,pv,{1500000000 + n}\n" for n in range(50))


@pytest.fixture
def read(tmp_path):
    def read_text(text, name="log.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_log(tmp_path / name)

    return read_text


def test_reads_taobaos_layout(read):
    log = read(ROWS)
    assert log.user_ids.take(log.user).to_pylist() == ["1", "1", "1", "2"]
    assert log.item_ids.take(log.item).to_pylist() == ["10", "11", "10", "11"]
    assert [log.behaviors[code] for code in log.behavior] == ["view", "cart", "buy", "collect"]
    assert (log.time - 1_500_000_000_000).tolist() == [0, 120_000, 180_000, 60_000]
    assert not log.simulated


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ROWS,
        ROWS.replace("\n", "\r\n"),
        ROWS.rstrip(),
        "\ufeff" + ROWS,
        "\ufeff" + HEADER + ROWS,
        (HEADER + ROWS).upper(),
        (HEADER + ROWS).replace(",", ";"),
        (HEADER + ROWS).replace(",", "\t"),
        (HEADER + ROWS).replace(",", ", "),
        "Export of the shop\n\n" + HEADER + ROWS,
        HEADER + ROWS.replace("\n", "\n\n", 1) + ",,,,\n",
        HEADER + ROWS.replace("pv", '"view"').replace("fav", "collect"),
        HEADER + ROWS.replace("\n", "000\n"),
        HEADER
        + ROWS.replace("1500000000", "2017-07-14T04:40:00+02:00").replace(
            "1500000060", "2017-07-14 02:41:00"
        ),
        "".join(f"x,{','.join(line.split(',')[::-1])}\n" for line in (HEADER + ROWS).split()),
        "".join(reversed(ROWS.splitlines(keepends=True))),
    ],
)
def test_other_spellings_give_the_same_log(read, text):
    assert read(text).digest == read(ROWS).digest


def test_parquet_gives_the_same_log(read, tmp_path):
    expected = read(HEADER + ROWS).digest
    frame = pd.read_csv(tmp_path / "log.csv")
    for timestamp in (frame["timestamp"], pd.to_datetime(frame["timestamp"], unit="s", utc=True)):
        frame.assign(timestamp=timestamp).to_parquet(tmp_path / "log.parquet")
        assert read_log(tmp_path / "log.parquet").digest == expected


def test_a_path_is_not_a_pattern_or_sql(read):
    read(MANY, "it's a.csv")
    assert len(read(ROWS, "it's [a]*.csv")) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MANY + "7,10,5", "line 51: expected 5 fields, found 3"),
        (MANY + "7,10,5,pv,1500000099,9\n", "line 51: expected 5 fields, found 6"),
        (MANY + "7,10,5,pv,15000", "line 51: the time '15000' is cut short"),
        (HEADER + MANY + "7,10,5,pv,", "line 52: the timestamp is empty"),
        ("7,10\n" + MANY, "line 1: expected 5 fields"),
        (ROWS + "\n\n,10,5,pv,1500000000\n", "line 7: the user is empty"),
        ("Title\n" + HEADER + ROWS + "7,10,5,wish,1500000000\n", "line 7: unknown behavior 'wish'"),
        ("Title\n" + HEADER + ROWS + "7,10\n", "line 7: expected 5 fields"),
        (HEADER + "1,10,5,pv,01/02/2017\n", "line 2: the time '01/02/2017'"),
        (HEADER + "1,10,5,pv,1.5E+09\n", "line 2: the time '1.5E"),
        (HEADER + "1,10,5,pv,20170714024000\n", "not Unix seconds or milliseconds"),
        (ROWS.encode() + b"\xff,10,5,pv,1500000000\n", "line 5"),
        ("user,item,timestamp\n1,2,3\n", "no column 'behavior'"),
        (HEADER, "holds no events"),
        ("", "is empty"),
        (bytes(range(256)) * 9, "expected a header"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_files_are_refused_with_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_damaged_parquet_file_is_refused(read):
    with pytest.raises(InputError, match=r"log\.parquet"):
        read(ROWS, "log.parquet")


def test_ids_are_opaque_text(read):
    ids = ["007", "7", "NA", str(2**63 + 1)]
    log = read(HEADER + "".join(f"{id_},{id_},1,pv,1500000000\n" for id_ in ids))
    assert sorted(log.user_ids.to_pylist()) == sorted(log.item_ids.to_pylist()) == sorted(ids)


def test_events_a_second_apart_keep_their_order_when_the_rows_are_reversed():
    log = log_of([(1, f"item {n % 7}", 1, "pv", 1_500_000_000 + n) for n in reversed(range(100))])
    assert np.array_equal(np.diff(log.time), np.full(99, 1000))


def test_tied_events_keep_the_files_order():
    items = list(map(str, np.random.default_rng(0).permutation(5000)))
    log = log_of([(1, item, 1, "pv", 1_500_000_000) for item in items])
    assert log.item_ids.take(log.item).to_pylist() == items


def test_a_log_without_categories_has_no_category_edges(read):
    log = read("user,item,behavior,timestamp\n1,1,pv,1\n1,2,pv,2\n1,1,buy,3\n")
    assert log.predecessors.tolist() == [[-1, -1, 0], [-1, -1, -1], [-1, 0, 1]]
