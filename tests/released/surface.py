"""A public surface as plain data, and the rules for which changes to it break a user's program.

A surface maps the path of each public thing to the facts that a user can rely on:

    "library > bridge.get_session > config": {"position": 1, "default": "None", "by_name": true}
"""

import json
import operator

STEP = " > "


def path(*steps):
    return STEP.join(steps)


def facts(**given):
    """The facts that apply. None and False are left out, so that a snapshot stays readable."""
    return {name: value for name, value in given.items() if value is not None and value is not False}


def _includes(old, new):
    return set(old) <= set(new or ())


def _unless_lifted(holds):
    """A restriction that is gone breaks nothing, and a null says nothing about a key's type."""
    return lambda old, new: new is None or holds(old, new)


# Whether a fact's new value keeps the promise of its old one. A fact that is not listed must stay as it is.
RULES = {
    "required": lambda old, new: True,
    "bases": _includes,
    "types": _unless_lifted(_includes),
    "choices": _unless_lifted(_includes),
    "least": _unless_lifted(operator.ge),
    "most": _unless_lifted(operator.le),
}
RESTRICTIONS = ("choices", "least", "most")  # a new one refuses values that used to be taken


def find_breaks(released, today):
    """A sentence for each way in which `today` fails a program that was written against `released`."""
    breaks = []
    for name, old in released.items():
        if name in today:
            breaks += _changed_facts(name, old, today[name])
        elif _parent(name) in today or _parent(name) not in released:  # otherwise its parent is named instead
            breaks.append(f"{name}: is gone")
    for name, new in today.items():
        was_callable_without = not released[name].get("required") if name in released else _parent(name) in released
        if new.get("required") and was_callable_without:
            breaks.append(f"{name}: is now required")
    return sorted(breaks)


def _changed_facts(name, old, new):
    changed = [fact for fact in old if not RULES.get(fact, operator.eq)(old[fact], new.get(fact))]
    changed += [fact for fact in RESTRICTIONS if fact in new and fact not in old]
    return [f"{name}: {fact} was {old.get(fact, 'absent')}, and is now {new.get(fact, 'absent')}" for fact in changed]


def _parent(name):
    return name.rpartition(STEP)[0]


def to_text(surface):
    """JSON with one thing on each line."""
    lines = (f"{json.dumps(name)}: {json.dumps(surface[name], sort_keys=True)}" for name in sorted(surface))
    return "{\n" + ",\n".join(lines) + "\n}\n"
