// Find in a chat, one match at a time. It looks in the text of every `data-find` element, as that is displayed.
// The viewer counts on the server, so bridge/history/viewer/chats.py must keep to the same rule.
"use strict";

const MARKED_MATCHES = 200; // on each side of the current one, within a message
const MARKED_MESSAGES = 8; // on each side of the current one

/** Any run of white space stands for any other, since lines wrap. */
function patternFor(query) {
  const words = query.trim().split(/\s+/).map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  return new RegExp(words.join("\\s+"), "giu");
}

const findableTexts = (message) => $$("[data-find]", message).map((region) => region.textContent);

/** A range for each of a message's matches from number `from` up to `to`. Markup can split one over many nodes. */
function matchRanges(message, pattern, from, to) {
  const ranges = [];
  let number = 0;
  for (const region of $$("[data-find]", message)) {
    const walker = document.createTreeWalker(region, NodeFilter.SHOW_TEXT);
    let node = walker.nextNode(), passed = 0;
    const seek = (offset, isEnd) => {
      for (; passed + node.length + isEnd <= offset; node = walker.nextNode()) passed += node.length;
      return [node, offset - passed];
    };
    for (const match of region.textContent.matchAll(pattern)) {
      if (number >= to) return ranges;
      if (number++ < from) continue;
      const range = new Range();
      range.setStart(...seek(match.index, false));
      range.setEnd(...seek(match.index + match[0].length, true));
      ranges.push(range);
    }
  }
  return ranges;
}

/** Open what hides a range, and scroll every box around it until it is in sight. */
function reveal(range) {
  const element = range.startContainer.parentElement;
  for (let box = element; box !== document.body; box = box.parentElement) {
    if (box.matches("details") && element.closest("summary")?.parentElement !== box) box.open = true;
  }
  for (let box = element; box !== $("#main").parentElement; box = box.parentElement) {
    const [at] = range.getClientRects(), view = box.getBoundingClientRect(), margin = view.height / 6;
    if (!at) return;
    if (at.top < view.top + margin || at.bottom > view.bottom - margin) box.scrollTop += at.top - view.top - view.height / 2;
    if (at.left < view.left || at.right > view.right) box.scrollLeft += at.left - view.left - view.width / 3;
  }
}

/** How far a range is below the top of the page's scrolling part. One that is folded away is where its fold is. */
function offsetOfRange(range) {
  let shown = range;
  for (let box = range.startContainer.parentElement; box; box = box.parentElement) {
    if (box.matches("details:not([open])")) shown = box;
  }
  return offsetOf(shown);
}

/** `source.count(query)` gives a pair for each message that matches: its index, and how many times. */
class Finder {
  #box = $("#find input");
  #query = "";
  #counts; // a promise, or undefined when they have to be counted
  #at; // the current match: a message's index, and a number within that message
  #seeking; // the match to which a step is still on its way
  #tally = ""; // the count as it is shown
  #reader;
  #replay;
  #source;
  #address;

  constructor({ reader, replay, source, address }) {
    [this.#reader, this.#replay, this.#source, this.#address] = [reader, replay, source, address];
    this.#box.value = this.#query = (address.get("q") ?? "").trim();
    this.#at = address.state.match;
    reader.messages.addEventListener("change", () => this.#highlight());
    $("#find").onsubmit = (event) => event.preventDefault();
    $("#find-next").onclick = () => this.step(1);
    $("#find-previous").onclick = () => this.step(-1);
    $("#find-close").onclick = () => this.#stop();
    this.#box.oninput = () => (this.#box.value ? this.#showTally() : this.step(1));
    this.#box.onkeydown = (event) => {
      if (event.key === "Enter" && !event.isComposing) this.step(event.shiftKey ? -1 : 1);
      if (event.key === "Escape") this.#stop();
    };
  }

  focus() {
    this.#box.select();
  }

  /** Take up the address's query. A link leads on to the match in its message, but not a return or a paused replay. */
  async resume(staysPut) {
    this.#highlight();
    if (!this.#query) return;
    const linked = this.#address.number("at"), counts = await this.recount();
    if (!staysPut && !this.#at && counts?.some(([index]) => index === (linked ?? index))) await this.step(1);
  }

  /** Count again, because the chat has changed. */
  async recount() {
    this.#counts = undefined;
    const query = this.#query, counts = await this.#count();
    if (query === this.#query) this.#showCount(counts);
    return counts;
  }

  async step(direction) {
    const query = this.#box.value.trim();
    if (query !== this.#query) {
      [this.#query, this.#counts, this.#at] = [query, undefined, undefined];
      this.#address.set({ q: query || null }, { match: undefined });
    }
    const counts = await this.#count();
    if (query !== this.#query) return;
    const at = (this.#at = counts?.length ? this.#beside(counts, direction) : undefined);
    this.#showCount(counts);
    if (!at) return this.#highlight();
    this.#seeking = at;
    this.#address.set({}, { match: at });
    this.#reader.isReplaying = false;
    this.#replay.pause();
    await this.#reader.show(at.index, 0, null);
    await this.#reader.messages.loadWhole(at.index);
    if (at !== this.#at) return;
    const range = this.#highlight();
    if (range) reveal(range);
    else this.#reader.current?.scrollIntoView();
    takeScroll();
    this.#seeking = undefined;
  }

  #stop() {
    this.#box.value = "";
    this.step(1);
    $("#main").focus({ preventScroll: true });
  }

  async #count() {
    if (!this.#query) return [];
    if (!this.#counts) this.#showTally("…");
    const counts = await (this.#counts ??= reporting(() => this.#source.count(this.#query)));
    if (!counts) this.#counts = undefined; // it failed, so the next press asks again
    return counts;
  }

  /** Where a step starts: at the current match while that is what is being read, and else at what is. */
  #origin(direction) {
    const { index, current } = this.#reader, height = $("#main").clientHeight, at = this.#at;
    if (at && at === this.#seeking) return at;
    if (!current) return { index, number: 0 };
    const pattern = patternFor(this.#query);
    if (at?.index === index) {
      const [range] = matchRanges(current, pattern, at.number, at.number + 1);
      if (!range || (offsetOfRange(range) >= 0 && offsetOfRange(range) < height)) return at;
    }
    const edge = direction > 0 ? 0 : height;
    const passed = matchRanges(current, pattern, 0, Infinity).filter((range) => offsetOfRange(range) < edge).length;
    return { index, number: direction > 0 ? passed - 1 : passed };
  }

  /** The next match in that direction. */
  #beside(counts, direction) {
    const { index, number } = this.#origin(direction);
    const here = counts.find(([each]) => each === index)?.[1] ?? 0;
    if (number + direction >= 0 && number + direction < here) return { index, number: number + direction };
    if (direction > 0) return { index: (counts.find(([each]) => each > index) ?? counts[0])[0], number: 0 };
    const [before, count] = counts.findLast(([each]) => each < index) ?? counts.at(-1);
    return { index: before, number: count - 1 };
  }

  #showCount(counts) {
    const sum = (pairs) => pairs.reduce((total, [, count]) => total + count, 0), total = sum(counts ?? []);
    const place = this.#at && total ? sum(counts.filter(([index]) => index < this.#at.index)) + this.#at.number + 1 : 0;
    const said = total ? `${formatNumber(Math.min(place, total))}/${formatNumber(total)}` : "none";
    this.#showTally(counts && this.#query ? said : "");
  }

  /** Show the count, but never beside another word than the one that was counted. */
  #showTally(tally = this.#tally) {
    this.#tally = tally;
    $("#find output").value = this.#box.value.trim() === this.#query ? tally : "";
  }

  /** Mark the matches around the current one, and return its range. */
  #highlight() {
    for (const name of ["found", "current"]) CSS.highlights?.delete(name);
    if (!this.#at) return;
    const { index, number } = this.#at, pattern = patternFor(this.#query), found = [];
    let current;
    for (let near = index - MARKED_MESSAGES; near <= index + MARKED_MESSAGES; near++) {
      const message = this.#reader.messages.at(near), from = near === index ? Math.max(0, number - MARKED_MATCHES) : 0;
      const ranges = message ? matchRanges(message, pattern, from, from + 2 * MARKED_MATCHES) : [];
      if (near === index) current = ranges[number - from];
      found.push(...ranges);
    }
    CSS.highlights?.set("found", new Highlight(...found));
    if (current) CSS.highlights?.set("current", new Highlight(current));
    return current;
  }
}
