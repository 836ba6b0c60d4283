"""The questions that the arrow keys bring back."""

from collections.abc import Iterator
from contextlib import suppress

from prompt_toolkit.history import History

from mmclient import contract, history_file
from mmclient.contract import Json

MAX_QUESTION_CHARACTERS = 8000
_QUESTION_EVENTS = ("preGeneration", "preAsk")
_ANSWERED = (contract.ANSWERED, contract.UNAPPROVED)
_UNTOUCHED = ("pass", "context")


class QuestionHistory(History):
    """Writes a question to the file only once the hooks have let it pass."""

    def __init__(self, *, save: bool) -> None:
        super().__init__()
        self._save = save

    def load_history_strings(self) -> Iterator[str]:
        with suppress(OSError):
            yield from reversed(history_file.load())

    def store_string(self, string: str) -> None:
        """Do nothing: the hooks have not seen the question yet. `keep` stores it."""

    def keep(self, question: str, result: Json) -> None:
        if not self._save or len(question) > MAX_QUESTION_CHARACTERS:
            return
        if result.get("detached") or result["status"] not in _ANSWERED:
            return
        runs = (run for run in result["hooks"] if run["event"] in _QUESTION_EVENTS)
        if all(run["outcome"] in _UNTOUCHED for run in runs):
            with suppress(OSError):  # A conversation goes on without its history.
                history_file.append(result["sessionId"], question)
