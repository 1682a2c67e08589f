"""Writes search results no faster than the client reads them."""

from infosys.runtime.scheduler import SLICE_SECONDS
from infosys.server.ldap.cursor import SearchCursor
from infosys.server.ldap.operation import OperationSteps
from infosys.server.ldap.session import Session

_BATCHES_PER_SLICE = 4
# A result with more entries waits for a time slice if the current reactor iteration has already taken that long.
_MAX_UNSCHEDULED_ENTRIES = 64


def write_entries(
    session: Session, message_id: int, cursor: SearchCursor, entry_count: int, final_operation: bytes = b""
) -> OperationSteps:
    """Write `entry_count` entries from `cursor` to `session` with `message_id`, and then `final_operation` if any."""
    end_count = cursor.remaining_count - entry_count
    batches_left_in_slice = _BATCHES_PER_SLICE
    if entry_count > _MAX_UNSCHEDULED_ENTRIES and session.context.scheduler.is_iteration_overdue(SLICE_SECONDS):
        batches_left_in_slice = 0
    while True:
        if session.is_output_paused or not batches_left_in_slice:
            cursor.take_snapshot()
            yield from session.wait_until_writable()
            batches_left_in_slice = _BATCHES_PER_SLICE
        session.transport.write(cursor.encode_batch(message_id, cursor.remaining_count - end_count, final_operation))
        if cursor.remaining_count == end_count:
            return
        batches_left_in_slice -= 1
