// Puts a chat's page together from its parts, and gives it its keys.
"use strict";

/** `source` is where messages come from: the file itself, or the viewer's server. */
async function openChat(source, address) {
  const staysPut = address.state.offset !== undefined || address.number("step") !== null;
  const messages = new Messages(source), reader = new Reader(messages);
  const replay = new Replay(reader), panel = new ContextPanel(reader, address);
  const finder = new Finder({ reader, replay, source, address });
  const byHand = (move) => () => {
    replay.pause();
    move();
  };
  $("#fold").onclick = toggleFolds;
  bindKeys({
    " ": () => replay.toggle(),
    ArrowRight: () => replay.stepBy(1),
    ArrowLeft: () => replay.stepBy(-1),
    j: byHand(() => reader.show(reader.index + 1, Infinity)),
    k: byHand(() => reader.show(reader.index - 1, Infinity)),
    Home: byHand(async () => (await reader.show(0, 0, null)) && $("#main").scrollTo(0, 0)),
    End: byHand(() => reader.showEnd()),
    Escape: () => (panel.isPulledOut ? panel.toggle() : reader.isReplaying && replay.leave()),
    c: () => panel.toggle(),
    e: toggleFolds,
    f: () => finder.focus(),
  });
  if (document.activeElement === document.body) $("#main").focus({ preventScroll: true });
  await keepPlace(reader, address);
  finder.resume(staysPut);
  return { messages, reader, finder };
}

function toggleFolds() {
  const folds = $$(".message > details"), open = folds.some((fold) => !fold.open);
  for (const fold of folds) fold.open = open;
}

function bindKeys(keys) {
  // What was reached with Tab has its own use for Space or the arrows. What merely kept the focus after a click has none.
  let isTabbing = false;
  addEventListener("pointerdown", () => (isTabbing = false));
  addEventListener("keydown", (event) => {
    isTabbing ||= event.key === "Tab";
    if (!keys[event.key] || !isShortcut(event)) return;
    if (isTabbing && event.key.startsWith("Arrow") && event.target.matches("pre, .diff")) return;
    if (event.key === " " && event.target.matches("button, summary")) {
      if (isTabbing) return;
      $("#main").focus({ preventScroll: true });
    }
    event.preventDefault();
    keys[event.key]();
  });
}
