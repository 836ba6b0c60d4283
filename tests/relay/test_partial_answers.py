"""What a callee had said when it failed."""

import pytest

from tests.support import Answer, Raw, call, http_error, sse
from tests.support.bounds import warm_up
from tests.support.peers import local


def front(mm, expert):
    return mm.agent(mmConfigs={"expert": expert}, hooks={"postAsk": [mm.hook("after")]})


def stalling(model):
    def pieces():
        yield "The first half"
        model.closing.wait()

    return Answer(pieces(), thought="Let me think.")


def test_it_reaches_the_hook_and_the_caller_after_a_time_out(mm, model):
    warm_up(mm, model)
    model.say(stalling(model), to="expert")
    agent = front(mm, local(mm, "expert") | {"timeout": 2})
    assert mm.run(agent, "--ask", "expert", "go", status=1).stdout == "The first half\n"
    (event,) = mm.hook_inputs("after")
    assert (event["answer"], event["error"]) == ("The first half", "timed out after 2 s")


@pytest.mark.parametrize("key", ["hooks", "outputSchema"])
def test_it_is_withheld_if_the_callee_reviews_its_answers(mm, model, key):
    warm_up(mm, model)
    mm.write("schema.json", "{}")
    reviews = {"hooks": {"postGeneration": [mm.hook("review")]}, "outputSchema": "schema.json"}
    model.say(stalling(model), to="expert")
    agent = front(mm, local(mm, "expert", **{key: reviews[key]}) | {"timeout": 1})
    assert mm.run(agent, "--ask", "expert", "go", status=1).stdout == ""
    assert mm.hook_inputs("after")[0]["answer"] == ""


@pytest.mark.parametrize(
    "earlier",
    [
        Answer("I will look.", calls=call("bash", command="true").calls),
        Raw(sse({"choices": [{"delta": {"content": "A false start"}}]}), broken=True),
    ],
)
def test_the_words_of_an_earlier_request_are_no_part_of_it(mm, model, earlier):
    model.say(earlier, http_error(400), to="expert")
    mm.run(front(mm, local(mm, "expert", yolo=True)), "--ask", "expert", "go", status=1)
    assert mm.hook_inputs("after")[0]["answer"] == ""
