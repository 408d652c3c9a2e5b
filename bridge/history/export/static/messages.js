// Keeps an unbroken run of a chat's pages on the screen, so that a chat of any length opens at once.
"use strict";

const LOAD_AHEAD_PX = 400;

function parseHtml(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

/** Put an error's message in an element, with what stands between backticks as code. */
function showError(element, error) {
  const asCode = (textContent) => Object.assign(document.createElement("code"), { textContent });
  element.replaceChildren(...error.message.split(/`([^`]+)`/).map((piece, at) => (at % 2 ? asCode(piece) : piece)));
}

/** What the reader has opened, closed, scrolled or had shown whole in each message. A "change" event follows each. */
class Opened extends EventTarget {
  #byIndex = {}; // of the message: its folds and scrolled boxes by their order in it, and whether it is whole
  #asSent = new WeakMap(); // whether each fold came open

  constructor(list) {
    super();
    list.addEventListener("toggle", ({ target }) => this.#noteFold(target), { capture: true });
    list.addEventListener("scroll", ({ target }) => this.#noteScroll(target), { capture: true });
  }

  get saved() {
    return structuredClone(this.#byIndex);
  }

  set saved(value) {
    this.#byIndex = structuredClone(value);
  }

  noteWhole(message) {
    this.#change(message, (state) => (state.isWhole = true));
  }

  /** Whether a message on the screen is cut short, though the reader has had it whole. */
  lacksRest(message) {
    return Boolean(this.#byIndex[message.dataset.index]?.isWhole && $(".cut", message));
  }

  /** Make a message on the screen look as the reader left it. */
  applyTo(message) {
    const { folds = {}, scrolls = {} } = this.#byIndex[message.dataset.index] ?? {};
    $$("details", message).forEach((fold, at) => {
      if (!this.#asSent.has(fold)) this.#asSent.set(fold, fold.open);
      if (at in folds) fold.open = folds[at];
    });
    if (this.lacksRest(message)) return;
    for (const [at, place] of Object.entries(scrolls)) $$("pre, .diff", message)[at]?.scrollTo(...place);
  }

  /** Note the folds as they are this instant, since their "toggle" events come later. */
  noteFolds(message) {
    for (const fold of $$("details", message)) this.#noteFold(fold);
  }

  #noteFold(fold) {
    const message = fold.closest(".message");
    if (!message || fold.dataset.opened) return; // replay has opened it, and will close it
    const isAsSent = fold.open === this.#asSent.get(fold);
    if (isAsSent && !this.#byIndex[message.dataset.index]) return;
    const at = $$("details", message).indexOf(fold);
    this.#change(message, ({ folds }) => (isAsSent ? delete folds[at] : (folds[at] = fold.open)));
  }

  #noteScroll(box) {
    const message = box.closest(".message"), at = $$("pre, .diff", message).indexOf(box);
    if (at >= 0) this.#change(message, ({ scrolls }) => (scrolls[at] = [box.scrollLeft, box.scrollTop]));
  }

  #change(message, edit) {
    edit((this.#byIndex[message.dataset.index] ??= { folds: {}, scrolls: {} }));
    this.dispatchEvent(new Event("change"));
  }
}

/** Do `work`, and say on the page why it failed. Returns undefined if it did. */
async function reporting(work) {
  try {
    const result = await work();
    $("#trouble").hidden = true;
    return result;
  } catch (error) {
    showError($("#trouble"), error);
    $("#trouble").hidden = false;
  }
}

/**
 * `source` gives HTML: `page(start)`, and `whole(index)` for a message whose long text was cut.
 * A "change" event follows whatever alters the messages on the screen.
 */
class Messages extends EventTarget {
  list = $("#messages");
  pageSize = +this.list.dataset.page;
  opened = new Opened(this.list);
  #arranged = new WeakSet(); // the messages to which `opened` has been applied
  #source;
  #queue = Promise.resolve();
  #wanted;

  constructor(source) {
    super();
    this.#source = source;
    localizeTimes(this.list);
    this.#changed();
    $("#earlier").onclick = () => this.load(this.first - 1);
    $("#later").onclick = () => this.load(this.end);
    this.list.addEventListener("click", ({ target }) => {
      if (target.matches(".cut button")) this.loadWhole(+target.closest(".message").dataset.index);
    });
    this.#loadOnApproach($("#main"));
  }

  get total() {
    return +this.list.dataset.total;
  }

  get first() {
    return +(this.list.firstElementChild?.dataset.index ?? 0);
  }

  get end() {
    return this.first + this.list.childElementCount;
  }

  at(index) {
    return this.list.children[index - this.first];
  }

  /** Bring in a message's page. Dragging the replay bar asks for many, and only the last is fetched. */
  load(index) {
    this.#wanted = index;
    return this.#enqueue(() => index === this.#wanted && this.#loadPage(index));
  }

  loadWhole(index) {
    return this.#enqueue(async () => {
      if (!this.at(index) || !$(".cut", this.at(index))) return;
      const html = await reporting(() => this.#source.whole(index));
      if (!html || !this.at(index)) return;
      this.opened.noteWhole(this.at(index));
      this.#keepingPlace(() => this.#put(this.#parse(html).firstElementChild));
    });
  }

  /** Take in a new version of the chat, of which `isStale(start)` names the pages that differ. Rejects on failure. */
  update(total, isStale) {
    return this.#enqueue(async () => {
      const first = Math.min(this.first, this.#startOf(Math.max(0, total - 1))), fresh = [];
      for (let start = first; start < Math.min(total, Math.max(this.end, first + 1)); start += this.pageSize) {
        if (isStale(start) || !this.at(start)) fresh.push(...this.#parse(await this.#source.page(start)).children);
      }
      this.#keepingPlace(() => {
        this.list.dataset.total = total;
        while (this.list.lastElementChild && this.end > total) this.list.lastElementChild.remove();
        fresh.filter(({ dataset }) => dataset.digest !== this.at(dataset.index)?.dataset.digest).forEach(this.#put, this);
      });
    });
  }

  /** Open again what `opened.saved` once described. */
  reopen(saved) {
    this.opened.saved = saved;
    this.#arranged = new WeakSet();
    this.#changed();
  }

  /** Show exactly these messages, at once. */
  replace(html) {
    this.list.replaceChildren(this.#parse(html));
    this.#changed();
  }

  #enqueue(work) {
    const done = this.#queue.then(work);
    this.#queue = done.catch(() => {});
    return done;
  }

  #startOf(index) {
    return index - (index % this.pageSize);
  }

  #parse(html) {
    const page = parseHtml(html);
    localizeTimes(page);
    return page;
  }

  async #loadPage(index) {
    if (index < 0 || index >= this.total || this.at(index)) return;
    const start = this.#startOf(index), html = await reporting(() => this.#source.page(start));
    if (!html?.trim()) return;
    if (start + this.pageSize === this.first) this.#keepingPlace(() => this.list.prepend(this.#parse(html)));
    else if (start === this.end) this.#keepingPlace(() => this.list.append(this.#parse(html)));
    else this.replace(html);
  }

  #put(message) {
    const old = this.at(message.dataset.index);
    if (!old) return this.list.append(message);
    this.opened.noteFolds(old);
    old.replaceWith(message);
  }

  /** Make a change without moving what is being read. */
  #keepingPlace(change) {
    const seen = [...this.list.children].find((message) => offsetOf(message) + message.offsetHeight > 0);
    const offset = seen && offsetOf(seen);
    change();
    this.#changed();
    if (seen && this.at(seen.dataset.index)) scrollToOffset(this.at(seen.dataset.index), offset);
  }

  #changed() {
    markDays(this.list.children);
    for (const message of [...this.list.children].filter((each) => !this.#arranged.has(each))) {
      this.#arranged.add(message);
      this.opened.applyTo(message);
      if (this.opened.lacksRest(message)) this.loadWhole(+message.dataset.index);
    }
    $("#earlier").hidden = this.first === 0;
    $("#later").hidden = this.end >= this.total;
    $("#no-messages").hidden = this.total > 0;
    this.dispatchEvent(new Event("change"));
  }

  /** Load on as the reader nears either end. Earlier pages wait for a gesture, since a jump can land near the top. */
  #loadOnApproach(main) {
    const loadBeside = (pick) => this.#enqueue(() => this.at(this.#wanted ?? this.first) && this.#loadPage(pick()));
    const nearEnd = (entries) => entries.at(-1).isIntersecting && loadBeside(() => this.end);
    new IntersectionObserver(nearEnd, { root: main, rootMargin: `${LOAD_AHEAD_PX}px` }).observe($("#later"));
    const nearTop = () => loadBeside(() => (main.scrollTop < LOAD_AHEAD_PX ? this.first - 1 : -1));
    main.addEventListener("wheel", ({ deltaY }) => deltaY < 0 && nearTop(), { passive: true });
    main.addEventListener("touchend", nearTop, { passive: true });
    main.addEventListener("keydown", ({ key }) => ["ArrowUp", "PageUp"].includes(key) && nearTop());
  }
}
