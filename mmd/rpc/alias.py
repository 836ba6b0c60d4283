"""mm resolves the links in a path, but an editor knows its buffers by the path that it opened."""

import os

from msgspec import Struct

from mmd.messages import Json


class FolderAlias(Struct, frozen=True):
    real: str = "/"
    named: str = "/"

    def path(self, real: str) -> str:
        """The path that the client would use."""
        if self.real != self.named and real.startswith(inside := os.path.join(self.real, "")):
            return os.path.join(self.named, real.removeprefix(inside))
        return real

    def applied(self, update: Json) -> Json:
        """Changes the paths of a tool call in place."""
        if "toolCallId" in update:
            for part in (*update.get("locations", ()), *update.get("content", ())):
                if "path" in part:
                    part["path"] = self.path(part["path"])
        return update
