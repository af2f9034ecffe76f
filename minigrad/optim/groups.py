"""Parameter groups: which rule, settings and schedule each parameter gets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from minigrad.backend.arrays import Array, xp
from minigrad.core.arguments import real_number
from minigrad.core.module import Module, walk
from minigrad.core.parameter import Parameter
from minigrad.errors import ConfigError, InputTypeError
from minigrad.optim.layout import Layout
from minigrad.optim.rule import Rule
from minigrad.schedule import Schedule
from minigrad.schedule.curves import as_schedule


class Group:
    """Some parameters, and what differs for them. Of several groups that match a parameter, the last one wins.

    Group("head", lr=1e-2)                                    # everything under `head`
    Group(["*.bias", "embed.*"], weight_decay=0.0)            # a setting of the rule, or `l1`, `l2`
    Group(lambda path, p: len(p.shape) == 4, rule=SGDRule(momentum=0.9))
    """

    def __init__(
        self,
        match: str | Sequence[str] | Callable[[str, Parameter], bool],
        *,
        rule: Rule | None = None,
        lr: float | Schedule | None = None,
        **settings: Any,
    ) -> None:
        patterns = list(match) if isinstance(match, list | tuple) else [match]
        if not callable(match) and not (patterns and all(isinstance(pattern, str) for pattern in patterns)):
            raise InputTypeError(f"A Group takes a path pattern, a list of them or a function, not {match!r}.")
        if isinstance(match, Module):
            raise InputTypeError('A Group takes the path of a module, such as "head", and not the module itself.')
        self.match = match
        self.rule = None if rule is None else as_rule(rule)
        self.schedule = None if lr is None else as_schedule(lr)
        self.settings = settings

    def _chosen(self, layout: Layout) -> list[Parameter]:
        if callable(self.match):
            return [parameter for path, parameter in layout.by_path.items() if self.match(path, parameter)]
        chosen = []
        for pattern in [self.match] if isinstance(self.match, str) else self.match:
            found = [
                p
                for path, p in layout.by_path.items()
                if fnmatchcase(path, pattern) or fnmatchcase(path, pattern + ".*")
            ]
            if not found:
                some = ", ".join(list(layout.by_path)[:6]) + (", ..." if len(layout.by_path) > 6 else "")
                raise ConfigError(f"The group pattern {pattern!r} matches no parameter. The model has: {some}.")
            chosen += found
        return chosen


@dataclass(eq=False)
class Recipe:
    """How the parameters of one group are stepped. They all go to its rule in one call."""

    rule: Rule
    schedule: Schedule | None  # None follows the optimizer's own
    l1: float
    l2: float

    def changed_by(self, group: Group) -> "Recipe":
        settings = dict(group.settings)
        l1 = real_number(group, "l1", settings.pop("l1", self.l1), least=0)
        l2 = real_number(group, "l2", settings.pop("l2", self.l2), least=0)
        rule = group.rule or self.rule
        return Recipe(rule._with(settings) if settings else rule, group.schedule, l1, l2)

    def without_decay(self) -> "Recipe":
        rule = self.rule._with({"weight_decay": 0.0}) if hasattr(self.rule, "weight_decay") else self.rule
        return Recipe(rule, self.schedule, 0.0, 0.0)

    def penalized(self, weight: Array, grad: Array) -> Array:
        """The gradient of loss + l1 · Σ|w| + l2 / 2 · Σw²."""
        library = xp(weight)
        if self.l1:
            grad = grad + self.l1 * library.sign(weight)
        if self.l2:
            grad = grad + self.l2 * weight
        return library.asarray(grad)


def choose_recipes(layout: Layout, groups: list[Group], recipes: list[Recipe], decay_all: bool) -> dict[int, Recipe]:
    """Each parameter's recipe, by its id. `recipes` has the optimizer's own first, and then one for each group."""
    chosen = dict.fromkeys(layout.paths, recipes[0])
    for group, recipe in zip(groups, recipes[1:], strict=True):
        chosen |= {id(parameter): recipe for parameter in group._chosen(layout)}
    if not decay_all:
        spared = {recipe: recipe.without_decay() for recipe in recipes}
        chosen |= {key: spared[chosen[key]] for key in _biases_and_norms(layout)}
    return chosen


def _biases_and_norms(layout: Layout) -> set[int]:
    """Vectors and scalars, whatever is named `bias`, and what a class named `...Norm` holds itself, of any rank."""
    found = {id(p) for path, p in layout.by_path.items() if len(p.shape) < 2 or path.rpartition(".")[2] == "bias"}
    for _, module in walk(layout.model):
        if isinstance(module, Module) and any(base.__name__.endswith("Norm") for base in type(module).__mro__):
            found |= {id(member) for member in vars(module).values() if isinstance(member, Parameter)}
    return found


def as_rule(rule: Any) -> Rule:
    """An argument that must be a rule."""
    if not isinstance(rule, Rule):
        got = f"the class {rule.__name__}" if isinstance(rule, type) else f"a {type(rule).__name__}"
        raise InputTypeError(f"Expected an instance of a rule, such as optim.AdamRule(), but got {got}.")
    return rule
