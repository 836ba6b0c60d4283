"""mm resolves the links in a path, but an editor knows its buffers by the path that it opened."""

import os

from msgspec import Struct

from mmd.messages import Json
from mmd.paths import relative_to


class FolderAlias(Struct, frozen=True):
    real: str = "/"
    named: str = "/"

    def path(self, real: str) -> str:
        """The path that the client would use."""
        if self.real != self.named and (rest := relative_to(self.real, real)) is not None:
            return os.path.join(self.named, rest)
        return real

    def applied(self, update: Json) -> Json:
        """Changes the paths of a tool call in place."""
        if "toolCallId" in update:
            for part in (*update.get("locations", ()), *update.get("content", ())):
                if "path" in part:
                    part["path"] = self.path(part["path"])
        return update
