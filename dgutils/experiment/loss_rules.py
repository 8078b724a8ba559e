"""What a user's loss may not do, since its run would be scored and yet be wrong."""

import ast
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from textwrap import dedent
from typing import Any

from torch import Tensor, nn

from dgutils.errors import UserError
from dgutils.experiment import loss_inputs

REVISION = 1  # in the ids of such runs, so that none that was stored unchecked is reused
OWN_FILE = "docs/adding-a-method.md#as-a-file-of-the-library"


@contextmanager
def checked(loss: Callable[..., Tensor]) -> Iterator[Callable[..., Tensor]]:
    """Yield the loss for one run, in a form that refuses what training would get wrong."""
    before, steps = loss_inputs.state(loss), 0
    layers: set[str] = set()
    earlier: set[Tensor] = set()
    functions = {loss, *(function for function, _ in before)}
    for function in filter(inspect.isfunction, functions):
        for value in loss_inputs.outside(function).values():
            getattr(value, "cache_clear", tuple)()  # what a cache holds is hidden from `state`
    # IRM differentiates by a scale of 1, which is not meant to be trained.
    codes = (getattr(function, "__code__", None) for function in functions)
    differentiates = any("grad" in code.co_names for code in codes if code)

    def step(network: nn.Module, *arguments: Any) -> Tensor:
        nonlocal steps
        layers.update(() if steps else network.state_dict())
        gradients = _gradients(network)
        value = loss(network, *arguments)
        if _gradients(network) - gradients:
            raise UserError(
                "The loss wrote gradients itself, and training would discard them. Return one "
                "value to minimise, and leave backward() to the loop. For an inner step, as in "
                "MLDG, use torch.autograd.grad(..., create_graph=True) and "
                "torch.func.functional_call."
            )
        strays = _leaves(value) - set(network.parameters())
        strays = {
            each for each in strays if not (differentiates and each.numel() == 1 and each == 1)
        }
        is_lost = strays & earlier or any(isinstance(each, nn.Parameter) for each in strays)
        earlier.clear()
        earlier.update(strays)
        if is_lost or network.state_dict().keys() - layers:
            raise UserError(
                "The loss uses a layer or a parameter that the network was not built with, so it "
                "would never be trained or stored. To train it, put it in a subclass of Network "
                f"({OWN_FILE}). If it is meant to stay fixed, keep it outside the network and "
                "call requires_grad_(False) on it."
            )
        if (steps := steps + 1) == 2:  # early, and once more at the end
            _refuse_memory(loss, before)
        return value

    with loss_inputs.training(loss):
        yield step
    _refuse_memory(loss, before)


def _gradients(network: nn.Module) -> set[tuple[Tensor, int]]:
    """Each gradient, with a count that rises whenever it is changed in place."""
    return {(p.grad, p.grad._version) for p in network.parameters() if p.grad is not None}


def _leaves(value: Tensor) -> set[Tensor]:
    """The tensors that the value's gradient would reach."""
    seen: set[Any] = set()
    waiting = [getattr(value, "grad_fn", None)]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    leaves = (getattr(node, "variable", None) for node in seen)
    return {leaf for leaf in leaves if leaf is not None}


def _refuse_memory(loss: Callable[..., Tensor], before: dict[tuple[Any, str], str]) -> None:
    for (function, name), digest in loss_inputs.state(loss).items():
        if digest != before.get((function, name)) and not _only_writes(function, name):
            raise UserError(
                f"The loss changes '{name}' as it trains, and also reads it. That would carry one "
                "run's sources into the next run, whose target they may be. Keep it in the "
                "dictionary network.memory, which starts empty in each run and survives an "
                "interruption. For a schedule, use batch.progress."
            )


def _only_writes(function: Any, name: str) -> bool:
    """Whether it is a log: only ever assigned to, printed, or called without using the result."""
    try:
        nodes = list(ast.walk(ast.parse(dedent(inspect.getsource(function)))))
    except (OSError, SyntaxError, TypeError):
        return False
    harmless: set[ast.AST] = set()
    for node in nodes:
        match node:
            case (
                ast.Expr(ast.Call(ast.Name("print")))
                | ast.If(body=[ast.Expr(ast.Call(ast.Name("print")))], orelse=[])
            ):
                harmless.update(ast.walk(node))
            case ast.Expr(ast.Call(ast.Attribute() as written)) | ast.AugAssign(written):
                harmless.add(_root(written))
            case ast.Assign(targets):
                harmless.update(map(_root, targets))
    uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == name]
    return bool(uses) and harmless.issuperset(uses)


def _root(node: ast.expr) -> ast.expr:
    """The `log` of `log["risk"].append`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node
