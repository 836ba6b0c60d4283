"""A session that runs commands in its sandbox."""

from tests.support.tool_user import ToolUser

_SUCCEEDED = "all-went-well"


class Worker(ToolUser):
    """Its agent file is outside the project, so that git sees only the test's files."""

    def __init__(self, mm, model, *, env=None, **keys):
        named = {"provider": "openai", "name": "agent", "baseUrl": model.url}
        agent = mm.agent(str(mm.root / "agents/agent"), **{"model": named, "yolo": True} | keys)
        super().__init__(mm, model, agent, env=env)

    def sh(self, line, **arguments):
        """The result of a line, as the model reads it."""
        return self("bash", command=line, **arguments)

    def ok(self, script):
        """The output of a script whose commands all succeed, with no note from the sandbox."""
        result = self.sh(f"set -eo pipefail\n{script}\necho {_SUCCEEDED}")
        assert result.rstrip().endswith(_SUCCEEDED), result
        return result.rstrip().removesuffix(_SUCCEEDED).strip()
