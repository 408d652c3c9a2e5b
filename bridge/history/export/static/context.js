// The context panel: what the agent had to work with at the reader's place.
"use strict";

const LISTED_FILES = 100;
const NARROW = matchMedia("(max-width: 1180px)");

class ContextPanel {
  #reader;
  #address;
  #openNames; // of the entries whose text the reader has opened
  #mostFiles = LISTED_FILES;
  #files = {}; // those of the whole chat, parsed once for each list that the page is given

  constructor(reader, address) {
    [this.#reader, this.#address] = [reader, address];
    const { isToggled, isNarrow, openNames } = address.state.panel ?? {};
    this.#openNames = new Set(openNames);
    if (isToggled && isNarrow === NARROW.matches) document.body.classList.add("context-toggled");
    $("#context").addEventListener("toggle", ({ target }) => this.#noteFold(target), { capture: true });
    reader.addEventListener("move", () => this.#show());
    $("#toggle-context").onclick = $("#close-context").onclick = () => this.toggle();
    $("#scrim").addEventListener("click", () => this.isPulledOut && this.toggle());
    $("#more-files").onclick = () => {
      this.#mostFiles = Infinity;
      this.#show();
    };
    // As in chat.css, the class closes the panel on a wide screen and opens it on a narrow one, so it cannot carry over.
    NARROW.onchange = () => {
      document.body.classList.remove("context-toggled");
      this.#announce();
    };
    this.#announce();
  }

  /** Whether it was opened on a screen too narrow to have it open all the time. */
  get isPulledOut() {
    return $("#close-context").checkVisibility();
  }

  toggle() {
    const message = this.#reader.current, offset = message && offsetOf(message);
    document.body.classList.toggle("context-toggled");
    if (message) scrollToOffset(message, offset); // the text has been wrapped anew
    this.#announce();
  }

  #announce() {
    $("#toggle-context").ariaExpanded = $("#context").checkVisibility();
    this.#remember();
  }

  #noteFold(fold) {
    if (fold.open) this.#openNames.add(nameOfFold(fold));
    else this.#openNames.delete(nameOfFold(fold));
    this.#remember();
  }

  #remember() {
    const isToggled = document.body.classList.contains("context-toggled");
    this.#address.set({}, { panel: { isToggled, isNarrow: NARROW.matches, openNames: [...this.#openNames] } });
  }

  #show() {
    const { index, steps } = this.#reader;
    $("#context-at").textContent = `at message ${formatNumber(index + 1)}`;
    for (const entry of $$("#context [data-from]")) entry.hidden = +entry.dataset.from > index;
    $("#context-tools").replaceChildren(...steps.filter((step) => step.matches(".tool:not(.ahead)")).map(toolEntry));
    this.#showFiles($("#context-files"));
    for (const fold of $$("#context details")) fold.open ||= this.#openNames.has(nameOfFold(fold));
    showBudget(budgetAt(this.#reader));
  }

  /** List each file once, as it stands at this very step. */
  #showFiles(list) {
    if (this.#files.list !== list) this.#files = { list, moments: JSON.parse(list.dataset.files) };
    const { index, step, isReplaying } = this.#reader, standing = new Map();
    for (const file of this.#files.moments) {
      if (file.message > index || (isReplaying && file.message === index && file.step > step)) break;
      standing.set(file.body ? file : file.name, file); // an attachment whose text can be opened keeps its own row
    }
    const files = [...standing.values()], listed = files.slice(-this.#mostFiles);
    for (const file of listed) {
      file.entry ??= fileEntry(file);
      file.entry.classList.toggle("fresh", file.message === index && (!isReplaying || file.step === step));
    }
    list.replaceChildren(...listed.map((file) => file.entry));
    $("#more-files").hidden = listed.length === files.length;
  }
}

const nameOfFold = (fold) => $("summary span", fold).textContent;

function panelEntry(icon, name, tags) {
  const entry = $("#context-entry").content.firstElementChild.cloneNode(true);
  $("use", entry).setAttribute("href", icon);
  for (const piece of name.split(/(?<=[/\\_])/)) $("span", entry).append(piece, document.createElement("wbr"));
  $("small", entry).textContent = tags.join(" · ");
  return entry;
}

function toolEntry(tool) {
  const status = ($(".badge", tool) ?? $(".took", tool))?.textContent ?? "";
  const entry = panelEntry($("use", tool).getAttribute("href"), tool.dataset.tool ?? "code change", [status]);
  entry.className = [...tool.classList].find((name) => name.startsWith("kind-"));
  return entry;
}

function fileEntry({ icon, name, tags, body }) {
  const entry = panelEntry(`#i-${icon}`, name, tags);
  if (!body) return entry;
  const [fold, summary] = ["details", "summary"].map((tag) => document.createElement(tag));
  summary.append(...entry.firstElementChild.childNodes);
  fold.append(summary);
  fold.addEventListener("toggle", () => fold.append(parseHtml(body)), { once: true });
  entry.replaceChildren(fold);
  return entry;
}

const sumOf = (numbers) => numbers.reduce((sum, each) => sum + each, 0);

/** The window at the reader's place. A message's figures hold at its end, so the steps yet to be replayed come off. */
function budgetAt({ current, step, isReplaying }) {
  const parse = (numbers) => numbers.split(" ").map(Number), { used = 0, limit, basis, spent, steps } = current.dataset;
  const atEnd = parse(spent), ahead = isReplaying ? steps.split(",").slice(step + 1).map(parse) : [];
  const soFar = atEnd.map((tokens, kind) => Math.max(0, tokens - sumOf(ahead.map((each) => each[kind]))));
  const toCome = sumOf(atEnd) - sumOf(soFar);
  return { used: Math.max(0, used - toCome), limit, basis: toCome ? "estimated" : basis, estimates: soFar };
}

function showBudget({ used, limit, basis, estimates }) {
  const bar = $("#budget-bar"), share = limit ? Math.min(100, (100 * used) / limit) : 0;
  $("#budget-basis").textContent = basis;
  $("#budget-used").textContent = (basis === "recorded" ? "" : "~") + formatNumber(used);
  $("#budget-limit").textContent = limit ? `of ${formatNumber(+limit)} · ${Math.round(share)}%` : "limit not recorded";
  $("#budget-gauge").hidden = !limit;
  $("#budget-gauge i").style.width = `${share}%`;
  // What Cursor's fixed overhead leaves is shared out as our estimates of the text are.
  const estimated = sumOf(estimates) || 1;
  let left = used;
  $$("#budget-legend li").forEach((row, at) => {
    const fixed = row.dataset.tokens;
    const tokens = fixed ? Math.min(left, +fixed) : Math.round((left * estimates.shift()) / estimated);
    if (fixed) left -= tokens;
    $("span", row).textContent = (fixed || !tokens ? "" : "~") + formatNumber(tokens);
    const part = bar.children[at] ?? bar.appendChild(document.createElement("i"));
    part.style.flexGrow = tokens;
    part.hidden = !tokens;
  });
}
