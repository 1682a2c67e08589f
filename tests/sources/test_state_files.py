"""A state file is written in chunks."""

import tracemalloc

from msgspec import Struct, field

from infosys.sources.state_files import read_state_file, write_state_file


class Value(Struct):
    rows: list[tuple[int, bytes]] = field(name="entries")
    text: str


def test_large_value_round_trips_without_being_encoded_whole(tmp_path):
    payload = bytes(1000)
    value = Value([(number, payload) for number in range(20_500)], "last")
    tracemalloc.start()
    try:
        write_state_file(tmp_path / "large.state", value)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert read_state_file(tmp_path / "large.state", Value) == value
    assert peak_bytes < len(payload) * len(value.rows) // 3
