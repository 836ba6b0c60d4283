"""Rules"""

import itertools
import time

from benchmarks import work
from benchmarks.daemon import Daemon
from benchmarks.figures import check, under
from mmd.config.rules import parse_options
from mmd.policy.call import Call
from mmd.policy.decision import Permissions, Run, decide
from mmd.policy.rule_set import Folders, RuleSet

GOAL_SECONDS = 0.0002
SHAPES = (
    "bash(git verb{} --force)",
    "bash(echo word{} *.db)",
    "bash(tool{} -rf)",
    "read(folder{}/*)",
    "read(*.kind{})",
)
RULES = [shape.format(number) for number in range(40) for shape in SHAPES]


def rules_in_a_turn(lab):
    daemon = Daemon(lab)
    ruled = work.turn(daemon, "bash-20", deny=RULES[:100], ask=RULES[100:])
    own, bare = lab.race(ruled, work.turn(daemon, "bash-20"))
    yield under("What 200 rules add to each of 20 steps", (own - bare) / 20, GOAL_SECONDS)


def one_decision(lab):
    """Each line and path is new, so that no cache has seen it."""
    cwd, numbers = str(lab.folder()), itertools.count()
    deny = RuleSet(parse_options(RULES, "deny"), Folders(cwd, cwd))
    permissions = Permissions(deny=[deny], yolo=True)

    def timed(make_call):
        def run():
            call = make_call(next(numbers))
            began = time.perf_counter()
            decision = decide(call, permissions)
            seconds = time.perf_counter() - began
            check("the decision", decision, Run("yolo"))
            return seconds

        return run

    line, path = lab.race(
        timed(lambda n: Call("bash", f"cd app && git commit -am 'Fix {n}' 2>&1 | tail -5")),
        timed(lambda n: Call("read", f"src/{n}.py", f"{cwd}/src/{n}.py")),
        rounds=3,
    )
    yield under("Reading a line of three commands, under 200 rules", line, GOAL_SECONDS)
    yield under("Deciding a `read`, under 200 rules", path, GOAL_SECONDS)


ROWS = (rules_in_a_turn, one_decision)
