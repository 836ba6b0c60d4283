"""Random work for an agent, and a strict model that carries it out."""

import itertools
import re
from dataclasses import dataclass

from hypothesis import strategies as st

from tests.support import mishaps
from tests.support.dialects import DIALECTS
from tests.support.replies import Answer, Held, Raw, call, calls, http_error
from tests.support.strict import strict_turns

COMMANDS = {
    "quick": "echo done",
    "failing": "exit 3",
    "slow": "sleep 0.05",
    "background": "sleep 600 & setsid sleep 600 &",
    "endless": "trap '' TERM; sleep 600",
    "unattended": "echo nobody answers the approval",
}
SCRIPTS = {
    "script": "mm --ask remembering '{}'",
    "impatient script": "mm --ask remembering '{}' & sleep 0.05",
    "script with a file": "mm openai.yaml -p '{}'",
}
ROUTES = ["fresh", "remembering", *SCRIPTS]
SERVER_FAULTS = ["overloaded", "refused", "broken", "garbled", "empty", "cut off", "silent"]
_ENDLESS = {"endless", "unattended", "silent"}


@dataclass(frozen=True)
class Plan:
    steps: list = ()
    """Each is a server fault, or the calls of one reply: commands, and (route, plan) relays."""
    order: str = ""
    """For the hooks. It is part of every text of this question."""

    def parts(self):
        """Everything that it names, at any depth."""
        for step in self.steps:
            for part in [step] if isinstance(step, str) else step:
                yield from [part] if isinstance(part, str) else part[1].parts()

    @property
    def may_hang(self):
        return not _ENDLESS.isdisjoint(self.parts())

    @property
    def may_fail(self):
        return bool(self.order) or any(isinstance(step, str) for step in self.steps)


def plans(depth=2):
    tasks = st.sampled_from(list(COMMANDS))
    if depth:
        tasks |= st.tuples(st.sampled_from(ROUTES), plans(depth - 1))
    replies = st.lists(tasks, min_size=1, max_size=depth + 1)
    orders = st.builds(
        mishaps.order, st.sampled_from(list(mishaps.MISHAPS)), st.sampled_from(mishaps.EVENTS)
    )
    steps = st.lists(replies | st.sampled_from(SERVER_FAULTS), max_size=2)
    return st.builds(Plan, steps, st.just("") | orders)


class Performer:
    """A reply for `model.always`. It finds its plan by the number in the latest question."""

    def __init__(self):
        self.complaints = []
        self.heard = {}
        """The conversation of each question's latest request."""
        self._numbers, self._left = itertools.count(), {}

    def question(self, plan):
        """The text that sets a plan going, and the answer that it ends in."""
        number = next(self._numbers)
        self._left[number] = plan, iter(plan.steps)
        return f"question {number} {plan.order}.", f"answer {number} {plan.order}."

    def __call__(self, request):
        try:
            turns = strict_turns(request)
        except AssertionError as complaint:
            self.complaints.append((complaint, request.messages))
            return http_error(400, "invalid history")
        asked = re.findall(r"question (\d+) \S*\.", " ".join(turn.text for turn in turns[::2]))
        number = int(asked[-1])
        plan, steps = self._left[number]
        answer = f"answer {number} {plan.order}."
        self.heard[answer] = turns
        match next(steps, None):
            case None:
                return Answer([answer[:4], answer[4:]])
            case str(fault):
                return _faulty(fault, request)
            case tasks:
                return calls(*(self._call(task, plan.order) for task in tasks))

    def _call(self, task, order):
        if isinstance(task, str):
            return call("bash", command=f"{COMMANDS[task]} # {order}")
        route, plan = task
        prompt = f"{order} {self.question(plan)[0]}"
        if route in SCRIPTS:
            return call("bash", command=SCRIPTS[route].format(prompt))
        return call("ask_agent", agent=route, prompt=prompt)


def _faulty(fault, request):
    whole = Answer(["half ", "way"], call("bash", command="echo never").calls)
    beginning = list(DIALECTS[request.path](whole).body)[:-1]
    return {
        "overloaded": http_error(503),
        "refused": http_error(400),
        "broken": Raw(beginning, broken=True),
        "garbled": Raw(b"data: {]\n\n"),
        "empty": Answer(),
        "cut off": Answer(whole.text, whole.calls, cut_off=True),
        "silent": Held(),
    }[fault]
