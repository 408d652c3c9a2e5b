// The conversation: the current message, its context panel, replay and find.

/** Where messages come from. An export holds them all; the viewer replaces these with requests. */
const source = {
  async load(index) {},
  async find(query) {
    const holds = (message) => message.textContent.toLowerCase().includes(query.toLowerCase());
    return $$(".message").filter(holds).map((message) => +message.dataset.index);
  },
};

addEventListener("DOMContentLoaded", () => {
  const list = $("#messages"), main = $("#main"), flags = document.body.classList;
  const total = +list.dataset.total;
  const format = (number) => number.toLocaleString("en-US");
  let index = 0; // the current message
  let step = 0; // in a replay, how many of its tool calls have been shown
  let latest = 0, timer, speed = 1, followsScroll = false;

  const current = () => $(`#m${index}`);
  const steps = () => $$(".step", current());

  async function show(to, toStep = 0, block = "nearest") {
    if (!total) return;
    const ticket = ++latest;
    to = Math.max(0, Math.min(total - 1, to));
    await source.load(to);
    if (ticket !== latest || !$(`#m${to}`)) return;
    index = to;
    step = Math.min(toStep, steps().length);
    $(".message.current")?.classList.remove("current");
    current().classList.add("current");
    for (const shown of $$(".step.now, .step.ahead")) {
      if (shown.dataset.opened) shown.open = false;
      delete shown.dataset.opened;
      shown.classList.remove("now", "ahead");
    }
    let target = current();
    if (flags.contains("replaying")) {
      steps().slice(step).forEach((later) => later.classList.add("ahead"));
      if (step) {
        target = steps()[step - 1];
        target.classList.add("now");
        if (!target.open) target.dataset.opened = target.open = true;
      }
    }
    if (block) {
      followsScroll = false;
      target.scrollIntoView({ block });
    }
    showPosition();
    showContext();
  }

  function showPosition() {
    $("#scrub").value = index;
    $("#position").value = `${format(index + 1)} / ${format(total)}`;
    const ticks = $$(".ticks i"), now = Math.floor(((index + 0.5) * ticks.length) / total);
    ticks.forEach((tick, at) => {
      tick.classList.toggle("past", at < now);
      tick.classList.toggle("now", at === now);
    });
  }

  function showContext() {
    $("#context-at").textContent = `at message ${format(index + 1)}`;
    for (const entry of $$("#context [data-from]")) {
      entry.hidden = +entry.dataset.from > index;
      entry.classList.toggle("fresh", +entry.dataset.from === index && entry.parentNode.id === "context-files");
    }
    const listed = new Set(); // a file shows once, with the last thing done to it
    for (const entry of $$("#context-files > [data-name]:not([hidden])").reverse()) {
      entry.hidden = listed.has(entry.dataset.name);
      listed.add(entry.dataset.name);
    }
    $("#context-tools").replaceChildren(...steps().filter((tool) => !tool.matches(".ahead")).map(toolEntry));
    showBudget(current().dataset);
  }

  function toolEntry(tool) {
    const [item, row, name, status] = ["li", "div", "span", "small"].map((tag) => document.createElement(tag));
    item.className = [...tool.classList].find((name) => name.startsWith("kind-"));
    name.textContent = tool.dataset.tool ?? "code change";
    status.textContent = ($(".badge", tool) ?? $(".took", tool))?.textContent ?? "";
    row.append($(".icon", tool).cloneNode(true), name, status);
    item.append(row);
    return item;
  }

  function showBudget({ used = 0, limit, basis, spent }) {
    const bar = $("#budget-bar"), share = limit ? Math.min(100, (100 * used) / limit) : 0;
    $("#budget-basis").textContent = basis;
    $("#budget-used").textContent = (basis === "recorded" ? "" : "~") + format(+used);
    $("#budget-limit").textContent = limit ? `of ${format(+limit)} · ${Math.round(share)}%` : "limit not recorded";
    $("#budget-gauge").hidden = !limit;
    $("#budget-gauge i").style.width = `${share}%`;
    // What Cursor's fixed overhead leaves is shared out as our estimates of the text are.
    const estimates = spent.split(" ").map(Number), estimated = estimates.reduce((sum, each) => sum + each) || 1;
    let left = +used;
    $$("#budget-legend li").forEach((row, at) => {
      const fixed = row.dataset.tokens;
      const tokens = fixed ? Math.min(left, +fixed) : Math.round((left * estimates.shift()) / estimated);
      if (fixed) left -= tokens;
      $("span", row).textContent = (fixed || !tokens ? "" : "~") + format(tokens);
      const part = bar.children[at] ?? bar.appendChild(document.createElement("i"));
      part.style.flexGrow = tokens;
      part.hidden = !tokens;
    });
  }

  // Replay only reveals what was recorded.
  const isAtEnd = () => index === total - 1 && step >= steps().length;

  function forward() {
    if (!flags.contains("replaying")) return seek(index, 0);
    if (step < steps().length) return show(index, step + 1);
    if (!isAtEnd()) return show(index + 1);
  }

  function backward() {
    if (!flags.contains("replaying")) return seek(index, 0);
    return step || !index ? show(index, Math.max(0, step - 1)) : show(index - 1, Infinity);
  }

  function seek(to, toStep = Infinity) {
    flags.add("replaying");
    return show(to, toStep);
  }

  function pause() {
    clearTimeout(timer);
    flags.remove("playing");
    $("#play span").textContent = flags.contains("replaying") ? "Play" : "Replay";
  }

  async function play() {
    if (flags.contains("playing") || !total) return pause();
    flags.add("playing");
    $("#play span").textContent = "Pause";
    if (!flags.contains("replaying") || isAtEnd()) await seek(index === total - 1 ? 0 : index, 0);
    playOn();
  }

  function playOn() {
    clearTimeout(timer);
    if (!flags.contains("playing") || isAtEnd()) return pause();
    const reading = step ? 1500 : Math.min(3500, 900 + 8 * ($(":scope > .prose", current())?.textContent.length ?? 0));
    timer = setTimeout(() => forward().then(playOn), reading / speed);
  }

  function leave() {
    flags.remove("replaying");
    pause();
    return show(index);
  }

  const byHand = (move) => async () => {
    if (!total) return;
    const moving = move();
    pause();
    await moving;
  };

  // Find
  let found = { query: "", indexes: [], at: -1 };

  async function find(query, direction, near = index) {
    if (query !== found.query) {
      const indexes = query ? await source.find(query) : [];
      found = { query, indexes, at: Math.max(0, indexes.findIndex((at) => at >= near)) };
    } else {
      found.at = (found.at + direction + found.indexes.length) % found.indexes.length;
    }
    CSS.highlights?.delete("found");
    const count = found.indexes.length;
    $("#find output").value = count ? `${found.at + 1}/${format(count)}` : query && "none";
    if (!count) return;
    flags.remove("replaying");
    pause();
    await show(found.indexes[found.at], 0, "start");
    highlight(query);
  }

  function highlight(query) {
    // Colouring splits a line over many nodes, so search their joined text.
    const walker = document.createTreeWalker(current(), NodeFilter.SHOW_TEXT), starts = [];
    let text = "";
    while (walker.nextNode()) {
      starts.push([walker.currentNode, text.length]);
      text += walker.currentNode.data;
    }
    const place = (offset, isEnd) => {
      const [node, start] = starts.findLast(([, start]) => start + isEnd <= offset);
      return [node, offset - start];
    };
    const pattern = new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "giu");
    const ranges = [...text.matchAll(pattern)].slice(0, 200).map((match) => {
      const range = new Range();
      range.setStart(...place(match.index, 0));
      range.setEnd(...place(match.index + match[0].length, 1));
      return range;
    });
    if (!ranges.length) return;
    CSS.highlights?.set("found", new Highlight(...ranges));
    const first = ranges[0].startContainer.parentElement;
    for (let fold = first.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
    first.scrollIntoView({ block: "center" });
  }

  function toggleContext() {
    flags.toggle("context-toggled");
    $("#toggle-context").ariaExpanded = $("#context").checkVisibility();
  }

  function toggleFolds() {
    const folds = $$(".message > details"), open = folds.some((fold) => !fold.open);
    for (const fold of folds) fold.open = open;
  }

  const findBox = $("#find input");
  $("#find").onsubmit = (event) => event.preventDefault();
  findBox.oninput = () => findBox.value || find("", 1);
  findBox.onkeydown = (event) => {
    if (event.key === "Enter") find(findBox.value, event.shiftKey ? -1 : 1);
    if (event.key === "Escape") main.focus();
  };
  $("#play").onclick = play;
  $("#next").onclick = byHand(forward);
  $("#back").onclick = byHand(backward);
  $("#leave").onclick = leave;
  $("#scrub").oninput = byHand(() => seek(+$("#scrub").value));
  $("#speed").onclick = () => ($("#speed").textContent = `${(speed = speed === 4 ? 1 : speed * 2)}×`);
  $("#fold").onclick = toggleFolds;
  $("#toggle-context").onclick = $("#close-context").onclick = toggleContext;
  $("#toggle-context").ariaExpanded = $("#context").checkVisibility();
  list.onclick = (event) => {
    const message = event.target.closest(".message");
    if (message && !flags.contains("replaying")) show(+message.dataset.index, 0, null);
  };

  // The panel follows the reader's own scrolling, but not a jump of ours.
  for (const name of ["wheel", "touchmove", "pointerdown", "keydown"]) {
    main.addEventListener(name, () => (followsScroll = true), { passive: true });
  }
  main.onscroll = () => {
    if (!followsScroll || flags.contains("replaying")) return;
    const view = main.getBoundingClientRect(), { top, bottom } = current().getBoundingClientRect();
    if (bottom > view.top + 40 && top < view.bottom - 40) return;
    const seen = $$(".message").find((message) => message.getBoundingClientRect().bottom > view.top + view.height / 3);
    if (seen) show(+seen.dataset.index, 0, null);
  };

  const keys = {
    " ": play,
    ArrowRight: byHand(forward),
    ArrowLeft: byHand(backward),
    j: byHand(() => show(index + 1, Infinity)),
    k: byHand(() => show(index - 1, Infinity)),
    Home: byHand(() => show(0, 0, "end")),
    End: byHand(() => show(total - 1, Infinity)),
    Escape: () => (flags.contains("context-toggled") && $("#close-context").checkVisibility() ? toggleContext() : leave()),
    c: toggleContext,
    e: toggleFolds,
    f: () => findBox.select(),
  };
  addEventListener("keydown", (event) => {
    const isNative = event.key === " " ? "button, summary" : event.key.startsWith("Arrow") && "pre, .diff";
    if (!keys[event.key] || !isShortcut(event) || (isNative && event.target.matches(isNative))) return;
    event.preventDefault();
    keys[event.key]();
  });

  const start = +(list.dataset.at ?? location.hash.match(/^#m(\d+)$/)?.[1] ?? 0);
  show(start, 0, start ? "start" : null).then(() => findBox.value && find(findBox.value, 1, start));
});
