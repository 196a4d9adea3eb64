"""Journal truncation and locking, and the format version check of curves."""

import threading

import h5py
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rotsig.errors import RotsigError
from rotsig.store.curves import read_curve
from rotsig.store.journals import Journals, ResultRecord

RECORDS = {
    (0, 7.5 * index, "main"): ResultRecord(
        {"accuracy": 1 / (index + 3)}, None, 1.5, {"device": "cpu"}
    )
    for index in range(4)
}


@given(st.floats(0, 1))
def test_truncated_journal_keeps_complete_lines_and_accepts_appends(tmp_path_factory, fraction):
    journals = Journals(tmp_path_factory.mktemp("points"))
    with journals.open_writer("a") as append:
        append(RECORDS)
    path = journals.directory / "a.jsonl"
    truncated_text = path.read_text()[: int(fraction * path.stat().st_size)]
    path.write_text(truncated_text)
    remaining_records = journals.read_records()
    assert remaining_records == dict(list(RECORDS.items())[: truncated_text.count("]")])
    with journals.open_writer("a") as append:
        for key in RECORDS.keys() - remaining_records.keys():
            append({key: RECORDS[key]})
    assert journals.read_records() == RECORDS


def test_second_writer_of_a_shard_blocks_until_the_first_closes(tmp_path):
    journals, observed_records = Journals(tmp_path), []

    def read_as_second_writer():
        with journals.open_writer("a"):
            observed_records.append(journals.read_records())

    with journals.open_writer("a") as append:
        (thread := threading.Thread(target=read_as_second_writer)).start()
        thread.join(0.3)
        assert journals.count_active_writers() == 1
        append(RECORDS)
    thread.join()
    assert observed_records == [RECORDS]


def test_curve_with_newer_format_version_is_rejected(tmp_path):
    with h5py.File(tmp_path / "c.h5", "w") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(RotsigError, match="Upgrade rotsig"):
        read_curve(tmp_path / "c.h5")
