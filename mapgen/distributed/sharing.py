"""Work between phases, leased item by item. A lease lasts as long as its holder's heartbeat."""

from collections.abc import Callable
from functools import partial

from mapgen.distributed.roster import RESUME, Roster
from mapgen.errors import StoppedError


def attempt(roster: Roster, name: str, work: Callable[[], None], *, timeout_s: float) -> None:
    roster.allow(timeout_s)
    try:
        work()
    except BaseException as error:
        roster.fail(name, error)
        raise
    finally:
        roster.allow()


def share_out(
    roster: Roster, key: str, name: str, count: int, work: Callable[[int], None], *, timeout_s: float
) -> None:
    """Go over the items, and then again over those whose holders were lost, until none is left."""
    board, left, passes = roster.board, list(range(count)), 0
    while left:
        passes += 1
        while not roster.stop_wanted and (place := board.add(f"{key}/{passes}", 1) - 1) < len(left):
            roster.check()
            attempt(roster, name, partial(work, left[place]), timeout_s=timeout_s)
            board.append(f"{key}/done", left[place])
        stopped = any(roster.meet(f"the end of {name} ({count} items)", roster.stop_wanted).values())
        # One worker reads the list for all, since a lost one that wakes may still add to it.
        undone = sorted(set(left) - set(board.entries(f"{key}/done"))) if roster.rank == 0 else None
        left = roster.meet(f"what is left of {name}", undone)[0]
        if left and stopped:
            raise StoppedError(f"Stopped during {name}. {RESUME}")
