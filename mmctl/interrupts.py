"""What Ctrl-C and SIGTERM do to `mm`."""

import _signal  # type: ignore[import-not-found]  # `signal` would import `enum`.
import os

from mmclient import contract
from mmclient.contract import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mmclient.conversation import Conversation

GRACE_SECONDS = 2


class Interrupts:
    """The first signal cancels the turn, so that its result can still be reported.

    With no turn, at a second Ctrl-C, or when SIGTERM's grace is over, `KeyboardInterrupt` is
    raised, and only once. After that, a report that is stuck is cut short.
    """

    def __init__(self) -> None:
        self.session: Conversation | None = None
        self._status = 0
        self._is_leaving = False
        self._has_deadline = False

    def catch_ctrl_c(self) -> None:
        _signal.signal(_signal.SIGINT, self._on_interrupt)

    def catch_sigterm(self) -> None:
        _signal.signal(_signal.SIGTERM, self._on_sigterm)

    def begin_leaving(self) -> None:
        """Raise nothing from now on."""
        self._is_leaving = True

    @property
    def failure(self) -> Failure:
        if self._status == contract.TERMINATED:
            return Failure("terminated by SIGTERM", contract.TERMINATED)
        return Failure("interrupted", contract.INTERRUPTED)

    def _on_interrupt(self, *_: object) -> None:
        is_first = not self._status
        self._status = self._status or contract.INTERRUPTED
        if self._is_leaving:
            self._set_deadline()
        elif not (is_first and self._cancel()):
            self._give_up()

    def _on_sigterm(self, *_: object) -> None:
        # A second one changes nothing: `timeout` signals the process, and then its group.
        self._status = contract.TERMINATED
        self._set_deadline()
        if not self._is_leaving and not self._cancel():
            self._give_up()

    def _on_deadline(self, *_: object) -> None:
        if self._is_leaving:
            os._exit(self._status)
        _signal.alarm(GRACE_SECONDS)
        self._give_up()

    def _set_deadline(self) -> None:
        if not self._has_deadline:
            self._has_deadline = True
            _signal.signal(_signal.SIGALRM, self._on_deadline)
            _signal.alarm(GRACE_SECONDS)

    def _cancel(self) -> bool:
        """Cancel the turn, and return whether there is one."""
        if self.session is None or not self.session.has_turn:
            return False
        self.session.cancel()
        return True

    def _give_up(self) -> None:
        self.begin_leaving()
        raise KeyboardInterrupt
