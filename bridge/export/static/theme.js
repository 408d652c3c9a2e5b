// Light or dark, and times in the reader's own zone.
"use strict";

const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];

function storedTheme(value) {
  try {
    if (value) localStorage.setItem("theme", value);
    return localStorage.getItem("theme");
  } catch {
    return value; // storage can be forbidden to a local file
  }
}

const TIME_FORMS = {
  full: new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" }),
  clock: new Intl.DateTimeFormat(undefined, { timeStyle: "short" }),
  day: new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" }),
  year: new Intl.DateTimeFormat(undefined, { year: "numeric" }),
};

function localizeTimes(root) {
  for (const time of $$("time", root)) {
    const at = new Date(time.dateTime);
    const isOld = time.dataset.form === "day" && Date.now() - at > 330 * 864e5;
    time.textContent = TIME_FORMS[isOld ? "year" : time.dataset.form].format(at);
    time.title = TIME_FORMS.full.format(at);
  }
}

/** Whether a key is ours to act on, rather than typing or a browser shortcut. */
function isShortcut(event) {
  const isTyping = event.target.closest("input:not([type=range]), textarea, select, dialog");
  return !(isTyping || event.ctrlKey || event.metaKey || event.altKey);
}

if (storedTheme()) document.documentElement.dataset.theme = storedTheme();

addEventListener("DOMContentLoaded", () => {
  localizeTimes(document);
  $("#theme").onclick = () => {
    const root = document.documentElement;
    const now = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
    root.dataset.theme = storedTheme(now === "dark" ? "light" : "dark");
  };
  if (document.activeElement === document.body) $("#main").focus({ preventScroll: true });
});
