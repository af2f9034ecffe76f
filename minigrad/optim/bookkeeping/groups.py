"""Parameter groups: which rule, settings and schedule each parameter gets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from minigrad.backend.arrays import Array, xp
from minigrad.core.arguments import real_number
from minigrad.core.module import Module, walk
from minigrad.core.parameter import Parameter
from minigrad.core.patterns import matching
from minigrad.errors import InputTypeError, StateError
from minigrad.optim.bookkeeping.index import ModelIndex
from minigrad.optim.rules.base import Rule, with_settings
from minigrad.records.tags import Record, field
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
        self.rule = None if rule is None else _as_rule(rule)
        self.schedule = None if lr is None else as_schedule(lr)
        self.settings = settings

    def _chosen(self, index: ModelIndex) -> list[Parameter]:
        if callable(self.match):
            return [parameter for path, parameter in index.by_path.items() if self.match(path, parameter)]
        return [index.by_path[path] for path in matching(index.by_path, self.match)]


@dataclass(eq=False)
class GroupSettings:
    """How the parameters of one group are stepped. They all go to its rule in one call."""

    rule: Rule
    schedule: Schedule | None  # None follows the optimizer's own
    l1: float
    l2: float

    def changed_by(self, group: Group) -> "GroupSettings":
        settings = dict(group.settings)
        l1 = real_number(group, "l1", settings.pop("l1", self.l1), least=0)
        l2 = real_number(group, "l2", settings.pop("l2", self.l2), least=0)
        rule = group.rule or self.rule
        return GroupSettings(with_settings(rule, settings) if settings else rule, group.schedule, l1, l2)

    def without_decay(self) -> "GroupSettings":
        rule = with_settings(self.rule, {"weight_decay": 0.0}) if hasattr(self.rule, "weight_decay") else self.rule
        return GroupSettings(rule, self.schedule, 0.0, 0.0)

    def penalized(self, weight: Array, grad: Array) -> Array:
        """The gradient of loss + l1 · Σ|w| + l2 / 2 · Σw²."""
        library = xp(weight)
        if self.l1:
            grad = grad + self.l1 * library.sign(weight)
        if self.l2:
            grad = grad + self.l2 * weight
        return library.asarray(grad)


class ParameterGroups:
    """All groups of one optimizer. The first holds the parameters that no `Group` matches."""

    def __init__(
        self, owner: object, groups: Sequence[Group], rule: Rule, l1: float, l2: float, decay_bias_and_norm: bool
    ) -> None:
        if not isinstance(groups, list | tuple) or not all(isinstance(group, Group) for group in groups):
            raise InputTypeError(f'`groups` is a list such as [optim.Group("head", lr=0.01)], not {groups!r}.')
        l1, l2 = real_number(owner, "l1", l1, least=0), real_number(owner, "l2", l2, least=0)
        default = GroupSettings(_as_rule(rule), None, l1, l2)
        self.settings = [default, *map(default.changed_by, groups)]
        self.schedules = [group.schedule for group in groups if group.schedule is not None]
        self._groups = list(groups)
        self._decay_bias_and_norm = decay_bias_and_norm

    def assign(self, index: ModelIndex) -> dict[int, GroupSettings]:
        """Each parameter's settings, by its id."""
        chosen = dict.fromkeys(index.paths, self.settings[0])
        for group, settings in zip(self._groups, self.settings[1:], strict=True):
            chosen |= {id(parameter): settings for parameter in group._chosen(index)}
        if not self._decay_bias_and_norm:
            spared = {settings: settings.without_decay() for settings in self.settings}
            chosen |= {key: spared[chosen[key]] for key in _biases_and_norms(index)}
        return chosen

    def to_records(self, default: Schedule) -> list[Record]:
        """For each group, the kind of its rule and the progress of its schedule, or of the `default` one."""
        return [{"rule": own.rule.kind, "schedule": (own.schedule or default).to_record()} for own in self.settings]

    def prepare_load(self, records: list[Record], default: Schedule) -> Callable[[], None]:
        """Check what `to_records` gave, changing nothing. What this returns loads it."""
        kinds = [field(record, "rule", str, "a group") for record in records]
        if kinds != (own := [settings.rule.kind for settings in self.settings]):
            raise StateError(f"The optimizer's record is for the rules {kinds}, one a group, but this one has {own}.")
        pairs = [
            (settings.schedule or default, field(record, "schedule", Mapping, "a group"))
            for settings, record in zip(self.settings, records, strict=True)
        ]
        for schedule, record in pairs:
            schedule.copy().load_record(record)

        def load() -> None:
            for schedule, record in pairs:
                schedule.load_record(record)

        return load


def _biases_and_norms(index: ModelIndex) -> set[int]:
    """Vectors and scalars, whatever is named `bias`, and what a class named `...Norm` holds itself, of any rank."""
    found = {id(p) for path, p in index.by_path.items() if len(p.shape) < 2 or path.rpartition(".")[2] == "bias"}
    for _, module in walk(index.model):
        if isinstance(module, Module) and any(base.__name__.endswith("Norm") for base in type(module).__mro__):
            found |= {id(member) for member in vars(module).values() if isinstance(member, Parameter)}
    return found


def _as_rule(rule: Any) -> Rule:
    """An argument that must be a rule."""
    if not isinstance(rule, Rule):
        got = f"the class {rule.__name__}" if isinstance(rule, type) else f"a {type(rule).__name__}"
        raise InputTypeError(f"Expected an instance of a rule, such as optim.AdamRule(), but got {got}.")
    return rule
