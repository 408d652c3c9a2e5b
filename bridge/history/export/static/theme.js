// What every page starts with: two shorthands, the test for a shortcut, and light or dark.
"use strict";

const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];

/** Whether a key is ours to act on, rather than typing or a browser shortcut. */
function isShortcut(event) {
  const isTyping = event.target.closest("input:not([type=range]), textarea, select, dialog");
  return !(isTyping || event.ctrlKey || event.metaKey || event.altKey);
}

function storedTheme(value) {
  try {
    if (value) localStorage.setItem("theme", value);
    return localStorage.getItem("theme");
  } catch {
    return value; // storage can be forbidden to a local file
  }
}

function switchTheme() {
  const root = document.documentElement;
  const now = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = storedTheme(now === "dark" ? "light" : "dark");
}

if (storedTheme()) document.documentElement.dataset.theme = storedTheme();
addEventListener("click", (event) => event.target.closest("#theme") && switchTheme());
