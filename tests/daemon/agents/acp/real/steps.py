"""What the scripted model can do, in words that suit every agent. Each agent has its own names for the tools."""

from dataclasses import dataclass, field

PLAN_FILE = "<plan file>"  # stands for the path that Claude tells its model to write the plan to


@dataclass(frozen=True)
class Step:
    """One answer of the model: some text, and then at most one tool call."""

    text: str = ""
    calls: dict[str, tuple[str, dict]] = field(default_factory=dict)  # by agent: the tool's name and its arguments
    status: int = 200
    hangs: bool = False
    only_for: str | None = None  # the other agents' scripts leave it out


def say(text):
    return Step(text)


def fail(message, status=400):
    """Answer with an HTTP error. The agents retry a 429 or a 5xx, some of them for minutes."""
    return Step(message, status=status)


def hang(text=""):
    """Stream `text`, and then nothing until the agent hangs up."""
    return Step(text, hangs=True)


def use_tool(text, **calls):
    return Step(text, calls)


def read_file(path, text=""):
    """Read a file, which the agents insist on before they change it."""
    return use_tool(
        text,
        claude=("Read", {"file_path": str(path)}),
        opencode=("read", {"filePath": str(path)}),
        qwen=("read_file", {"file_path": str(path)}),
    )


def write_file(path, content, text=""):
    return use_tool(
        text,
        claude=("Write", {"file_path": str(path), "content": content}),
        opencode=("write", {"filePath": str(path), "content": content}),
        qwen=("write_file", {"file_path": str(path), "content": content}),
    )


def edit_file(path, old, new, text=""):
    arguments = {"file_path": str(path), "old_string": old, "new_string": new}
    return use_tool(
        text,
        claude=("Edit", arguments),
        opencode=("edit", {"filePath": str(path), "oldString": old, "newString": new}),
        qwen=("edit", arguments),
    )


def run(command, text=""):
    """Run a shell command. Claude and qwen do not ask before one that they know to be read-only."""
    arguments = {"command": command, "description": "Run a command"}
    return use_tool(
        text,
        claude=("Bash", arguments),
        opencode=("bash", arguments),
        qwen=("run_shell_command", arguments | {"is_background": False}),
    )


def run_in_background(command, text=""):
    """Start a command and go on. opencode has no such tool."""
    arguments = {"command": command, "description": "Start a command"}
    return use_tool(
        text,
        claude=("Bash", arguments | {"run_in_background": True}),
        qwen=("run_shell_command", arguments | {"is_background": True}),
    )


def question(words, *labels, multiple=False):
    """Make one question for `ask`, with two to four options."""
    options = [{"label": label, "description": f"Choose {label}"} for label in labels]
    return {"question": words, "header": words.split()[-1].strip("?"), "options": options, "multiSelect": multiple}


def ask(*questions, text=""):
    """Ask the user. opencode has no such tool over ACP, and Claude only if its client offers elicitation."""
    arguments = {"questions": list(questions)}
    return use_tool(text, claude=("AskUserQuestion", arguments), qwen=("ask_user_question", arguments))


def present_plan(plan, text=""):
    """Return the steps that ask to leave plan mode, which the chat must be in. opencode has no such tool over ACP."""
    draft = Step(calls=write_file(PLAN_FILE, plan).calls, only_for="claude")
    return draft, use_tool(text, claude=("ExitPlanMode", {}), qwen=("exit_plan_mode", {"plan": plan}))


def create_ticket(title, text=""):
    """Call the tool of mcp_server.py."""
    arguments = {"title": title}
    return use_tool(
        text,
        claude=("mcp__tracker__create_ticket", arguments),
        opencode=("tracker_create_ticket", arguments),
        qwen=("mcp__tracker__create_ticket", arguments),
    )
