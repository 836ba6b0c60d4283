"""demos/review-files: 50 files at once, in 20 lines."""

import json

import pytest

from tests.support import ROOT, Held, http_error, wait_until
from tests.support.docs import examples

DEMO = ROOT / "demos/review-files"
(COMMAND,) = examples(DEMO / "README.md", "sh")
FINDING = {"line": 1, "problem": "Runs input."}


def test_fifty_files_are_reviewed_at_the_same_time(mm, model):
    waiting = []

    def hold(request):
        if len(waiting) == 50:  # a request that is sent again
            return review(request)
        waiting.append(held := Held(review(request)))
        return held

    def review(request):
        if "broken" in request.last:
            return http_error(400, "no good")
        return json.dumps({"findings": [FINDING] * ("eval" in request.last)})

    for number, text in enumerate(["eval(input())", "broken", *["pass"] * 48]):
        mm.write(f"src/{number:02}.py", text)
    (mm.cwd / "demos").symlink_to(ROOT / "demos")
    mm.use_scripted_default()
    model.always(hold)
    program = mm.spawn("sh", "-c", COMMAND)
    wait_until(lambda: len(waiting) == 50)
    for held in waiting:
        held.release()

    first, second, *others = map(json.loads, program.stdout)
    assert program.wait() == 1
    assert first == {"file": "src/00.py", "findings": [FINDING]}
    assert "no good" in second["error"]
    assert others == [{"file": f"src/{number:02}.py", "findings": []} for number in range(2, 50)]
    assert len((DEMO / "review.py").read_text().splitlines()) <= 20


@pytest.mark.real_model
@pytest.mark.timeout(900)
def test_the_embedded_model_gives_typed_findings(mm):
    mm.write("app.py", "eval(input())\n")
    done = mm.command("python", DEMO / "review.py", "app.py", env={"MM_MODEL": "local"})
    review = json.loads(done.stdout)
    assert review.keys() == {"file", "findings"}
    assert done.returncode == bool(review["findings"])
