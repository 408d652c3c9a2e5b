"""Resume: what an agent is told so that it finishes a turn which a restart or a crash has cut off."""

from dataclasses import dataclass

from bridge.base.model import Bubble
from bridge.daemon.agents.acp.chat import HeadlessChat
from bridge.daemon.agents.acp.transcripts import ChatLibrary
from bridge.daemon.wording import digest
from bridge.errors import BridgeError

MOVED_ON = "That turn has been resumed already, or the chat has moved on."
IN_SAME_SESSION = "Resumed in the same session. The agent was told that its turn had been cut off."
IN_NEW_SESSION = "Resumed in a new session. The agent was told that its turn had been cut off."
COMMAND_SENT_AGAIN = "Resumed by sending the command again, since the agent had not acted on it."
BEGUN_COMMAND = "That is one of your own commands or skills, and you had begun on it."
# It quotes the user, since an agent that is killed may not have saved their message.
RESUME_PROMPT = """\
Your last turn was cut off by a restart or a crash. The user did not stop it, and wants it finished. \
Their last message was:

{message}

Any command that you were running has been ended, a file may be half written, and a request that had no answer was \
neither approved nor refused. Check what was done, do not repeat it, and finish the work."""


@dataclass(frozen=True, slots=True)
class Resumption:
    """What resumes a turn: the user's last message, and where it is in the chat."""

    position: int
    message: Bubble
    is_command: bool = False  # the message is one of the agent's own commands
    has_acted: bool = False  # the agent has made a call since the message

    @property
    def repeats_command(self) -> bool:
        """Whether the message is a command that can go again, by itself. Quoted, it would not run."""
        return self.is_command and not self.has_acted

    @property
    def prompt(self) -> str:
        """The words that the agent is given."""
        if self.repeats_command:
            return self.message.text
        quoted = "\n".join(f"> {line}" for line in self.message.text.splitlines())
        return RESUME_PROMPT.format(message=f"{quoted}\n\n{BEGUN_COMMAND}" if self.is_command else quoted)

    def begin(self, chat: HeadlessChat, has_lost_history: bool) -> None:
        """Begin the turn that resumes the chat, and say so in its thread."""
        chat.begin_resumed(self.position, self.message)
        if self.repeats_command:
            chat.remark(COMMAND_SENT_AGAIN)
        else:
            chat.remark(IN_NEW_SESSION if has_lost_history else IN_SAME_SESSION)


async def prepare_resumption(library: ChatLibrary, chat: HeadlessChat, turn: str) -> Resumption:
    """Return what resumes the turn whose prompt's id has the hash `turn`. Call it with the chat's lock held.

    Raises a BridgeError unless that turn was cut off, and is still the chat's last.
    """
    saved = await library.read(chat)
    if not saved.record.is_cut_off or digest(str(saved.prompts[-1])) != turn:
        raise BridgeError(MOVED_ON)
    for position in reversed(saved.prompts):
        message = await library.read_bubble(chat, position)
        if not message.is_injected:
            break
    has_acted = any(bubble.tools for bubble in (await library.read(chat, position)).bubbles)
    return Resumption(position, message, chat.is_command(message.text), has_acted)
