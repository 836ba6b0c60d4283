"""A session whose model makes whatever tool call a test asks for."""

from tests.support.replies import call


class ToolUser:
    def __init__(self, mm, model, agent, *, servers=(), capabilities=None, **hello):
        self._model = model
        self.client = mm.connect(agent, events=True, **hello)
        self.client.call("initialize", protocolVersion=1, clientCapabilities=capabilities or {})
        opened = self.client.call("session/new", cwd=self.client.cwd, mcpServers=list(servers))
        self.session = opened["sessionId"]

    def __call__(self, tool, /, **arguments):
        """The result, as the model reads it."""
        self._model.say(call(tool, **arguments), "done")
        assert self.client.prompt(self.session, "go")["answer"] == "done"
        return self._model.requests_to("agent")[-1].last

    def request(self):
        """Ask a question that needs no tool, and return what the model was sent."""
        self._model.say("done")
        assert self.client.prompt(self.session, "go")["answer"] == "done"
        return self._model.requests[-1]

    def must_ask(self, tool, /, **arguments):
        """Make the call, and tell whether the user was asked about it."""
        before = len(self.approvals)
        self(tool, **arguments)
        return len(self.approvals) > before

    def answer(self, option, before=lambda: None):
        """Give this answer to every approval, after running `before`."""

        def choose(method, params):
            before()
            return {"outcome": {"outcome": "selected", "optionId": option}}

        self.client.on_request = choose

    @property
    def approvals(self):
        return self.client.params_of("session/request_permission")

    @property
    def notices(self):
        return "\n".join(self._texts_of("notice"))

    @property
    def live_output(self):
        return "".join(self._texts_of("callOutput"))

    def _texts_of(self, kind):
        events = self.client.params_of("_mm/event")
        return [event["text"] for event in events if event["type"] == kind]
