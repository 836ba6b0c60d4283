"""Turns a typed coroutine into a JSON-RPC method."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from mmclient import contract
from mmd.errors import MmError, UnknownSession
from mmd.jsonrpc import INVALID_PARAMS, RpcError
from mmd.messages import Json
from mmd.sandbox import NoSandbox

FAILED = -32001
"""Not -32000, which would make an editor ask its user to sign in."""
NOT_FOUND = -32002

P = TypeVar("P")
Method = tuple[Any, Callable[[Any], Awaitable[object]]]
"""The type of a method's parameters, and the coroutine that takes them."""


class Params(Struct, frozen=True, rename="camel", kw_only=True):
    meta: Json | None = field(name="_meta", default=None)

    def extra(self, name: str, type_: type[P]) -> P | None:
        """A value that another mm put under `_meta.mm`."""
        if not self.meta:
            return None
        ours = msgspec.convert(self.meta.get("mm", {}), Json)
        return None if ours.get(name) is None else msgspec.convert(ours[name], type_)


class OfSession(Params, frozen=True):
    session_id: str


def failure(message: str, data: Json) -> RpcError:
    """`data` has the exit status that `mm` ends with."""
    code = INVALID_PARAMS if data["status"] == contract.BAD_USAGE else FAILED
    return RpcError(code, message, data)


async def call(method: Method, precondition: Callable[[], None] | None, params: Any) -> object:
    """Run a method on its typed parameters, and turn its failure into JSON-RPC's."""
    params_type, run = method
    try:
        if precondition:
            precondition()
        result = await run(msgspec.convert(params, params_type))
    except UnknownSession as error:
        raise RpcError(NOT_FOUND, str(error), {"status": error.status}) from error
    except NoSandbox as error:
        raise failure(str(error), {"status": error.status, "kind": "noSandbox"}) from error
    except MmError as error:
        raise failure(str(error), {"status": error.status}) from error
    return {} if result is None else result
