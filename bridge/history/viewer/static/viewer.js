// What every page of the viewer has: the sidebar, and a place that is kept.
"use strict";

const address = new Address("search");

async function request(route, parameters, init) {
  const stopped = "The viewer has stopped. Run `cursor-bridge ui` again, and open the address that it prints.";
  const response = await fetch(`${route}?${new URLSearchParams(parameters)}`, init).catch(() => null);
  if (!response || response.status === 403) throw new Error(stopped); // a new run has a new token
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** Keep the place in a list: the address names the topmost row, so that it holds even when rows come and go. */
function keepRow() {
  const rows = $$("main [data-row]"), row = rows.find((each) => each.dataset.row === address.get("from"));
  if (row) scrollToOffset(row, address.state.offset ?? 0);
  whenSettled(() => {
    const top = $("#main").scrollTop ? (rows.find((each) => offsetOf(each) >= 0) ?? rows.at(-1)) : undefined;
    address.set({ from: top?.dataset.row ?? null }, { offset: top && offsetOf(top) });
  });
}

/** The sidebar is the same on every page, so it stays as it was left. */
function keepSidebar(list) {
  const { top = 0, open = {} } = JSON.parse(sessionStorage.getItem("sidebar")) ?? {};
  for (const project of $$("details", list)) {
    project.open = Boolean($("[aria-current]", project)) || (open[project.dataset.project] ?? project.open);
    $("summary", project).onclick = () => (open[project.dataset.project] = !project.open);
  }
  list.scrollTop = top;
  $("[aria-current]", list)?.scrollIntoView({ block: "nearest" });
  addEventListener("pagehide", () => sessionStorage.setItem("sidebar", JSON.stringify({ top: list.scrollTop, open })));
}

/** Have the Chat tab lead back to where the chat was left. */
function keepChatTab(tab) {
  const key = `place:${tab.search}`;
  if (tab.ariaCurrent) addEventListener("pagehide", () => sessionStorage.setItem(key, location.search));
  else tab.search = sessionStorage.getItem(key) ?? tab.search;
}

function offerMenu() {
  const showMenu = (isOpen) => document.body.classList.toggle("menu-open", isOpen);
  $("#menu").onclick = () => showMenu(true) && $("#close-menu").focus();
  $("#close-menu").onclick = () => showMenu(false) || $("#menu").focus();
  $("#scrim").addEventListener("click", () => showMenu(false));
  addEventListener("pagehide", () => showMenu(false));
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") showMenu(false);
    if (event.key !== "/" || !isShortcut(event)) return;
    event.preventDefault();
    showMenu(!$("#search").checkVisibility() || document.body.classList.contains("menu-open"));
    $("#search").select();
  });
}

localizeTimes(document);
offerMenu();
keepSidebar($(".projects"));
$$('.tabs [href^="chat?"]').forEach(keepChatTab);
if (!$("#messages")) keepRow();
if (document.activeElement === document.body) $("#main").focus({ preventScroll: true });
