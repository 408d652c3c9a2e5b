"""Ways to make an agent ask something, and to find the note that holds a reply for it."""

REDIS, DROP = "Use Redis?", "Shall I drop the staging database too?"


def ask(chat, form, question):
    if form == "card":
        chat.ask_question(question, ["Yes", "No"])
    else:
        chat.plan(question) if form == "plan" else chat.say(f"That is done.\n\n{question}")
        chat.finish()


def answer_at_the_desk(chat, form):
    chat.answer("No") if form == "card" else chat.prompt("No, use SQLite")


async def working_chat(rig):
    chat = rig.cursor.new_chat(name="Cache")
    chat.prompt("Add a cache")
    thread = await rig.thread("Cache")
    await rig.post(thread, "Working")
    return chat, thread


async def held(rig, thread, reply, question):
    def find():
        notes = (post for post in thread.posts if "Send anyway" in post.buttons and post.reference is reply)
        return next((note for note in notes if question in note.content), None)

    return await rig.discord.until(find)
