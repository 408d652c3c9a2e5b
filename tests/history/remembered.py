"""Writes 500 chats around the model-labelled queries of `remembered.toml`.

Each meant chat has two written neighbours. The rest are generated to share a query's words: they have one in the
title, and most or all of them, some many times over, in prompts, prose, paths and commands about other things.
"""

import random
import re
import tomllib
from pathlib import Path

CHATS = 500
CASES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))["chat"]

TITLES = ["Tidy the {} code", "Question about {}", "Docs for {}", "Review {} changes", "Weekly chores", "Refactor"]
PROMPTS = ["Can you also look at the {} part?", "What does {} mean here?", "Leave {} alone for now."]
PROSE = [
    "I noticed a comment about {} while reading this module, but it is unrelated to the change that you asked for.",
    "The section on {} in the contributing guide is out of date, so I have left a note for whoever owns it.",
    "Nothing here depends on {}, and the existing tests still pass after the edit.",
]
FILLER = [
    ("Run the tests again", "All of them pass. I also removed an unused import and sorted the rest."),
    ("Why did you change that?", "The old code swallowed the error, so the caller could not tell what had failed."),
    ("Write the commit message", "Here is a short subject, and a body that says why the change was needed."),
    ("Make it simpler", "I inlined the helper and dropped the option that nothing used. It is half as long."),
    ("Fix the type errors", "There were three, all from a value that can be missing. Each has a check now."),
]


def write(cursor, seed=1):
    """Returns each query with the id of the chat that it means."""
    chance, meant = random.Random(seed), {}
    plans = [(_meant, case) for case in CASES] + [(_near, near) for case in CASES for near in case["near"]]
    plans += [(_sharing, CASES[number % len(CASES)]) for number in range(CHATS - len(plans))]
    chance.shuffle(plans)
    with cursor.batch(), cursor.back_at(1.75e9):
        for fill, plan in plans:
            chat = fill(cursor, plan, chance)
            for _ in range(chance.choice([0, 0, 1, 3, 8])):
                chat.turn(*chance.choice(FILLER))
            if fill is _meant:
                meant |= dict.fromkeys(plan["queries"], chat.id)
    return meant


def _meant(cursor, case, chance):
    chat = cursor.new_chat(name=case["title"] or None)
    if chance.random() < 0.25:  # the subject comes up only later
        chat.turn(*chance.choice(FILLER))
    chat.turn(*case["said"])
    for path in case.get("edited", []):
        chat.edit_file(path, "old\n", "new\n")
    for command in case.get("ran", []):
        chat.shell(command)
    return chat


def _near(cursor, near, chance):
    chat = cursor.new_chat(name=near[0])
    chat.turn(*near[1:])
    return chat


def _sharing(cursor, case, chance):
    words = re.findall(r"[^\W_]+", chance.choice(case["queries"]))
    chat = cursor.new_chat(name=chance.choice(TITLES).format(chance.choice(words)))
    chat.turn(*chance.choice(chance.choice(CASES)["near"])[1:])
    for word in chance.sample(words, len(words)):
        if chance.random() < 0.8:
            is_asked = chance.random() < 0.3
            chat.prompt(chance.choice(PROMPTS).format(word) if is_asked else chance.choice(FILLER)[0])
            chat.say(" ".join(chance.choice(PROSE).format(word) for _ in range(chance.choice([1, 1, 2, 6]))))
            if chance.random() < 0.3:
                chat.read_file(f"docs/{word}.md")
                chat.shell(f"grep -rn {word} src")
    return chat
