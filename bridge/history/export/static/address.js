// The reader's place, kept in the address so that a reload, Back, Forward and a copied link all return to it.
"use strict";

// Browsers ignore a page that rewrites its address too often, as a held key would.
const QUICK_WRITES = 30, WRITE_WINDOW_MS = 10_000, SLOW_WRITE_MS = 400;

class Address {
  #part;
  #url = new URL(location);
  #state = history.state ?? {};
  #seenHash = location.hash;
  #writes = [];
  #timer;

  /** `part` is "search" for a served page, and "hash" for a file. */
  constructor(part) {
    this.#part = part;
    addEventListener("hashchange", () => {
      this.#url = new URL(location);
      this.#seenHash = location.hash;
      this.#state = history.state ?? {};
    });
  }

  /** What is too fine for an address, such as pixels. The browser keeps it with this entry of its history. */
  get state() {
    return this.#state;
  }

  get(name) {
    return this.#values().get(name);
  }

  number(name) {
    return /^\d+$/.test(this.get(name)) ? +this.get(name) : null;
  }

  /** A value of null takes its name out of the address. */
  set(changes, state = {}) {
    const values = this.#values(), before = this.#url.href;
    for (const [name, value] of Object.entries(changes)) {
      if (value === null) values.delete(name);
      else values.set(name, value);
    }
    this.#url[this.#part] = values;
    const merged = { ...this.#state, ...state };
    if (this.#url.href === before && JSON.stringify(merged) === JSON.stringify(this.#state)) return;
    this.#state = merged;
    this.#writes = this.#writes.filter((at) => performance.now() - at < WRITE_WINDOW_MS);
    if (this.#writes.length < QUICK_WRITES) this.#write();
    else this.#timer ??= setTimeout(() => this.#write(), SLOW_WRITE_MS);
  }

  #values() {
    return new URLSearchParams(this.#url[this.#part].slice(1).replace(/^m(?=\d+$)/, "at=")); // #m12 is a message too
  }

  #write() {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (location.hash !== this.#seenHash) return; // the reader has followed a link, whose event is yet to come
    this.#writes.push(performance.now());
    try {
      history.replaceState(this.#state, "", this.#url);
      this.#seenHash = location.hash;
    } catch {
      // A file shown inside another program's frame has no address of its own.
    }
  }
}

/** How far an element's top is below the top of the page's scrolling part. */
const offsetOf = (element) => Math.round(element.getBoundingClientRect().top - $("#main").getBoundingClientRect().top);

let knownScrollTop = 0;

/** How far the page has scrolled since the last call. The page calls it after its own scrolling, to leave the reader's. */
function takeScroll() {
  const before = knownScrollTop;
  knownScrollTop = $("#main").scrollTop;
  return knownScrollTop - before;
}

function scrollToOffset(element, offset) {
  $("#main").scrollTop += offsetOf(element) - offset;
  takeScroll();
}

/** Call `remember` once scrolling rests, and before a click or a key can lead away. */
function whenSettled(remember) {
  let timer;
  $("#main").addEventListener("scroll", () => {
    clearTimeout(timer);
    timer = setTimeout(remember, 100);
  });
  for (const name of ["click", "submit", "beforeunload"]) addEventListener(name, () => remember(), { capture: true });
}
