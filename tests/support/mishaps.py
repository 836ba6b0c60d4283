"""Hooks that go wrong when their input tells them to, and pass otherwise.

An order such as `~sc:postAsk` can stand anywhere in a question, a command or an answer.
"""

from tests.support.wasm_modules import module

EVENTS = ["preGeneration", "preToolCall", "postToolCall", "preAsk", "postAsk", "postGeneration"]
SCRIPT_MISHAPS = {"script crashes": "sc", "script hangs": "sh", "script babbles": "sb"}
WASM_MISHAPS = {"module traps": "wt", "module spins": "ws"}
MISHAPS = SCRIPT_MISHAPS | WASM_MISHAPS


def order(mishap, event):
    return f"~{MISHAPS[mishap]}:{event}"


SCRIPT = """read -r input
case $input in
*"~sc:$MM_HOOK_EVENT"*) sleep 600 & exit 1 ;;
*"~sh:$MM_HOOK_EVENT"*) sleep 600 ;;
*"~sb:$MM_HOOK_EVENT"*) echo not JSON ;;
esac"""

_INPUT = 4096
_EVENT_NAME = _INPUT + len('{"event":"')
_SIX_BYTES = (1 << 48) - 1  # enough to tell the events apart


def _obey(code, action):
    word = int.from_bytes(f"~{code}:".encode(), "little")
    return f"""(if (i32.and
        (i32.eq (i32.load (global.get $at)) (i32.const {word}))
        (i64.eqz (i64.and (i64.const {_SIX_BYTES})
            (i64.xor (i64.load offset=4 (global.get $at)) (i64.load (i32.const {_EVENT_NAME}))))))
        (then {action}))"""


MODULE = module(
    f"""(i32.store (i32.const 0) (i32.const {_INPUT})) (i32.store (i32.const 4) (i32.const 4096))
    (call $check (call $fd_read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))
    (loop
        {_obey("wt", "unreachable")}
        {_obey("ws", "(loop (br 0))")}
        (global.set $at (i32.add (global.get $at) (i32.const 1)))
        (br_if 0 (i32.lt_u (global.get $at) (i32.const {_INPUT + 4096}))))""",
    extra=f"(global $at (mut i32) (i32.const {_INPUT}))",
)
