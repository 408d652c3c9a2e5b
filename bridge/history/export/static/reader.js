// Where the reader is in a chat: the current message, and in a replay the step of it that was shown last.
"use strict";

const SCROLL_KEYS = { ArrowDown: 1, PageDown: 1, ArrowUp: -1, PageUp: -1 };

const formatNumber = (number) => number.toLocaleString("en-US");

/**
 * A "move" event follows each change of place, and each change to the messages around it.
 * A "depart" event comes first where the place's messages have yet to be loaded.
 */
class Reader extends EventTarget {
  index;
  step = 0;
  destination; // the index and step of a move that is under way
  #main = $("#main");

  constructor(messages) {
    super();
    this.messages = messages;
    this.index = messages.first;
    messages.addEventListener("change", () => this.destination || this.#mark());
    messages.list.addEventListener("click", ({ target }) => {
      const message = target.closest(".message");
      if (message && !this.isReplaying) this.show(+message.dataset.index, 0, null);
    });
    this.#main.addEventListener("scroll", () => this.#followScroll(takeScroll()));
    // A short chat has nowhere to scroll, so the attempt counts too.
    let touchedAt;
    const listen = (name, listener) => this.#main.addEventListener(name, listener, { passive: true });
    listen("wheel", ({ deltaY }) => this.#followScroll(deltaY));
    listen("touchstart", ({ touches }) => (touchedAt = touches[0].clientY));
    listen("touchmove", ({ touches }) => this.#followScroll(touchedAt - touches[0].clientY));
    listen("keydown", ({ key }) => key in SCROLL_KEYS && this.#followScroll(SCROLL_KEYS[key]));
  }

  get isReplaying() {
    return document.body.classList.contains("replaying");
  }

  set isReplaying(value) {
    document.body.classList.toggle("replaying", value);
  }

  get current() {
    return this.messages.at(this.index);
  }

  get steps() {
    return this.current ? $$(".step", this.current) : [];
  }

  get isAtBottom() {
    const main = this.#main;
    return this.messages.end >= this.messages.total && main.scrollHeight - main.scrollTop - main.clientHeight < 80;
  }

  /** Go to a message, and scroll it to `block` unless that is null. Returns whether it got there. */
  async show(to, step = 0, block = "nearest") {
    to = Math.max(0, Math.min(this.messages.total - 1, to));
    const destination = (this.destination = { index: to, step: Number.isFinite(step) ? step : 0 });
    if (!this.messages.at(to)) this.dispatchEvent(new Event("depart"));
    await this.messages.load(to);
    if (destination !== this.destination) return false;
    this.destination = undefined;
    if (!this.messages.at(to)) return false;
    this.index = to;
    this.step = step;
    this.#mark(block);
    return true;
  }

  async showEnd() {
    if (await this.show(Infinity, Infinity, null)) this.#main.scrollTop = this.#main.scrollHeight;
  }

  #mark(block) {
    this.index = Math.max(this.messages.first, Math.min(this.messages.end - 1, this.index));
    if (!this.current) return;
    const steps = this.steps;
    this.step = Math.max(0, Math.min(this.step, steps.length - 1));
    const now = this.isReplaying ? steps[this.step] : undefined;
    $(".message.current")?.classList.remove("current");
    this.current.classList.add("current");
    for (const shown of $$(".step.now, .step.ahead").filter((step) => step !== now)) {
      if (shown.dataset.opened) shown.open = false;
      delete shown.dataset.opened;
      shown.classList.remove("now", "ahead");
    }
    if (now) {
      steps.slice(this.step + 1).forEach((later) => later.classList.add("ahead"));
      if (now.open === false && !now.matches(".now")) now.dataset.opened = now.open = true;
      now.classList.replace("ahead", "now") || now.classList.add("now");
    }
    if (block) {
      const target = now && this.step ? now : this.current;
      target.scrollIntoView({ block });
      if (now && offsetOf(target) < 0) target.scrollIntoView({ block: "start" }); // a tall step is read from its top
      takeScroll();
    }
    this.dispatchEvent(new Event("move"));
  }

  #followScroll(distance) {
    if (this.isReplaying || this.destination || !this.current) return;
    const read = this.#messageBeingRead(distance);
    if (!read || read === this.current) return;
    this.index = +read.dataset.index;
    this.#mark();
  }

  /** The first or last message for a reader who has scrolled to that end. Else the current one, until it is out of sight. */
  #messageBeingRead(distance) {
    const { scrollTop, scrollHeight, clientHeight: height } = this.#main, { list, end, total } = this.messages;
    if (distance > 0 && end >= total && scrollHeight - scrollTop - height < 2) return list.lastElementChild;
    if (distance < 0 && scrollTop < 1) return list.firstElementChild;
    const bottomOf = (message) => offsetOf(message) + message.offsetHeight;
    if (bottomOf(this.current) > 20 && offsetOf(this.current) < height - 20) return this.current;
    return [...list.children].find((message) => bottomOf(message) > height / 3);
  }
}

/** Go to the place that the address names, and from then on keep the address up to date. */
async function keepPlace(reader, address) {
  const NEIGHBOURS = 10; // messages that may share the screen with the current one

  async function restore() {
    const at = address.number("at") ?? 0, step = address.number("step"), { offset, opened } = address.state;
    if (opened) reader.messages.reopen(opened);
    reader.isReplaying = step !== null;
    if (!(await reader.show(at, step ?? 0, at || step ? "start" : null)) || offset === undefined) return;
    await reader.messages.load(Math.min(reader.index + NEIGHBOURS, reader.messages.total - 1));
    if (offset > offsetOf(reader.current)) await reader.messages.load(Math.max(0, reader.index - NEIGHBOURS));
    await reader.show(at, step ?? 0, null);
    scrollToOffset(reader.current, offset);
  }

  let isRestoring = false;

  function remember() {
    if (isRestoring || !reader.current) return;
    const { index, step } = reader.destination ?? reader, message = reader.messages.at(index);
    const place = { at: index || null, step: reader.isReplaying ? step : null };
    const isReached = message && offsetOf(message) < $("#main").clientHeight; // a jump loads first, and scrolls later
    address.set(place, { offset: isReached ? offsetOf(message) : undefined, opened: reader.messages.opened.saved });
  }

  async function goToAddress() {
    isRestoring = true;
    await restore();
    isRestoring = false;
  }

  for (const name of ["depart", "move"]) reader.addEventListener(name, remember);
  let timer;
  reader.messages.opened.addEventListener("change", () => {
    clearTimeout(timer);
    timer = setTimeout(remember, 100); // one key can open a thousand folds
  });
  whenSettled(remember);
  addEventListener("hashchange", goToAddress);
  await goToAddress();
}
