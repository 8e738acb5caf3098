"""Makes samples keep the rules that the data keeps, by tying the bindings of a fitted tree to each other."""

from collections.abc import Sequence

from nestcodec.constraints import (
    calendars,
    conditions,
    dates,
    dependencies,
    equations,
    joins,
    lists,
    literals,
    orders,
    people,
    places,
    promises,
    ranges,
    vectors,
)
from nestcodec.constraints.declared import NO_CHOICES, Choices, kind_of
from nestcodec.constraints.tree import Tree
from nestcodec.constraints.wording import stated
from nestcodec.errors import warn
from nestcodec.rules import Rule, find_rules
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.statistics.sample import SampleStatistics

_MOST_TRIED_ALONE = 4


def _tie(tree: Tree, rules: Sequence[Rule]) -> None:
    """Each step takes the rules of its own kind. An earlier one has the first say in the order of drawing."""
    rules = lists.keep(tree, ranges.keep(tree, rules))
    equations.keep(tree, rules)
    conditions.keep(tree, rules)
    centred = places.find(tree)
    dependencies.keep(tree, rules)
    orders.keep(tree, rules)
    dates.keep(tree)
    places.keep(tree, centred)
    vectors.keep(tree)
    calendars.keep(tree, rules)
    equations.guard_ties(tree)
    people.keep(tree)
    joins.keep(tree)


def constrain(
    root: Binding, statistics: SampleStatistics, choices: Choices = NO_CHOICES, source: promises.Source | None = None
) -> Binding:
    """Keep the rules that are declared, and those that are found. `source` has all the data, if this is a sample."""
    tree = Tree(root, statistics)
    source = source or promises.Source(lambda names: [statistics.values])
    read_digits = [promises.check_data(tree, promise, source) for promise in choices.promises]
    looks = choices.needs_finder or any(read_digits)
    found = find_rules(tree.rows, with_implied=True, people=tree.people(tree.rows)) if looks else []
    sortings = lists.sortings(tree)
    declared = [
        literals.from_digits(tree, rule, found) if digits else literals.in_seconds(tree, rule)
        for rule, digits in zip(choices.added(found), read_digits, strict=True)
    ]
    choices.warn_of_idle_vetoes([*found, *sortings.values()])
    found = [rule for rule in found if not (choices.forbids(rule) or choices.declares(rule))]
    unsorted = [name for name, rule in sortings.items() if choices.forbids(rule) and not choices.declares(rule)]

    def unkept(tree: Tree, found: Sequence[Rule]) -> list[Rule]:
        for name in unsorted:
            lists.unsort(tree, name)
        _tie(tree, [*(rule for rule in declared if promises.is_usable(tree, rule)), *found])
        return [rule for rule in declared if rule not in tree.kept and not ranges.holds_anyway(tree, rule)]

    if not (missing := unkept(tree, found)):
        return tree.finished()
    # A found rule may have taken the field that a declared one needs. It is most often an equation.
    needed = {name for rule in missing for name in rule.condition.fields}
    rivals, kept = [rule for rule in found if rule.condition.fields & needed], tree.kept
    likeliest = [rule for rule in rivals if rule in kept and kind_of(rule.condition) == "equation"]
    for dropped in filter(None, dict.fromkeys([*zip(likeliest[:_MOST_TRIED_ALONE]), tuple(likeliest), tuple(rivals)])):
        if not (missing := unkept(tree := Tree(root, statistics), [rule for rule in found if rule not in dropped])):
            listed = ", ".join(repr(stated(rule)) for rule in dropped if rule in kept)
            warn(f"To keep the declared rules, samples do not keep {listed}, which the data does.")
            return tree.finished()
    raise promises.refusal(Tree(root, statistics), missing[0], declared)
