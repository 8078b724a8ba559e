"""The table of methods."""

import hashlib
import inspect
from typing import get_args

from dgutils.errors import UserError, unknown
from dgutils.methods import dascl, dascl_plus, gnndm, mmld
from dgutils.methods.method import Method
from dgutils.network import Network
from dgutils.settings import METHOD_NAMES, PolicyName
from dgutils.training import Loss

__all__ = ["register"]

METHODS = {
    method.name: method
    for method in (
        *(dascl.ERM, dascl.ERM_AUG, dascl.ERM_CL, dascl.DASCL),
        *(dascl_plus.DASCL_PLUS, mmld.MMLD, gnndm.DDMN, gnndm.GNNDM),
    )
}


def network_class(method: str) -> type[Network]:
    """A registered method has the plain network, so its runs open without its loss."""
    return METHODS[method].network if method in METHODS else Network


def register(name: str, loss: Loss, policy: str = "conservative", revision: int = 1) -> None:
    """Add a method: `loss(network, batch, settings)`, trained under the named policy.

    Editing `loss` retrains it. Raise `revision` after editing anything else that it uses.
    """
    if name in METHOD_NAMES:
        raise UserError(f"{name} is a built-in method. Give yours another name.")
    if policy not in (policies := get_args(PolicyName)[1:]):
        raise unknown("policy", policy, policies)
    try:
        source = inspect.getsource(loss)
    except (OSError, TypeError):
        raise UserError(f"Define the loss of {name} as a function, in a file or a cell.") from None
    digest = hashlib.sha256(source.encode()).hexdigest()[:12]
    METHODS[name] = Method(name=name, loss=loss, policy=policy, revision=f"{revision}-{digest}")
