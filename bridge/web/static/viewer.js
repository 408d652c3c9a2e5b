// What needs the server: paging through a chat, finding in it, and exporting it.
"use strict";

async function request(route, parameters, init) {
  let response;
  try {
    response = await fetch(`${route}?${new URLSearchParams(parameters)}`, init);
  } catch {
    throw new Error("The viewer has stopped. Run cursor-bridge ui again, and open the address that it prints.");
  }
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** Keeps an unbroken run of the chat's pages on the screen. */
function pageThrough(list) {
  const { id } = list.dataset, total = +list.dataset.total, size = +list.dataset.page;
  const first = () => +(list.firstElementChild?.dataset.index ?? 0);
  const end = () => first() + list.childElementCount;
  let queue = Promise.resolve(), wanted;

  async function reporting(work) {
    try {
      $("#trouble").hidden = true;
      return await work();
    } catch (error) {
      $("#trouble").textContent = error.message;
      $("#trouble").hidden = false;
      document.body.classList.remove("playing");
    }
  }

  async function load(index) {
    if (index !== wanted || index < 0 || index >= total || $(`#m${index}`)) return;
    const start = index - (index % size), page = document.createElement("template");
    page.innerHTML = await (await request("messages", { id, start })).text();
    if (!page.content.childElementCount) throw new Error("The chat has changed in Cursor. Reload this page.");
    localizeTimes(page.content);
    if (start + size === first()) {
      const anchor = list.firstElementChild, before = anchor.getBoundingClientRect().top;
      list.prepend(page.content);
      $("#main").scrollTop += anchor.getBoundingClientRect().top - before;
    } else if (start === end()) {
      list.append(page.content);
    } else {
      list.replaceChildren(page.content);
    }
    showEnds();
  }

  function showEnds() {
    $("#earlier").hidden = first() === 0;
    $("#later").hidden = end() >= total;
  }

  source.load = (index) => {
    wanted = index; // dragging the replay bar asks for many pages, and only the last matters
    return (queue = queue.then(() => reporting(() => load(index))));
  };
  source.find = async (q) => (await reporting(async () => (await request("find", { id, q })).json())) ?? [];
  $("#earlier").onclick = () => source.load(first() - 1);
  $("#later").onclick = () => source.load(end());
  const nearEnd = ([entry]) => entry.isIntersecting && queue.then(() => $(`#m${wanted ?? first()}`) && $("#later").click());
  new IntersectionObserver(nearEnd, { root: $("#main"), rootMargin: "400px" }).observe($("#later"));
  $("#find input").value = list.dataset.query;
  showEnds();
}

function offerExport(dialog) {
  const form = $("form", dialog), fields = form.elements;
  $("#open-export").onclick = () => dialog.showModal();
  $("#cancel-export").onclick = () => dialog.close();
  form.oninput = () => {
    for (const field of $$("[data-for]", form)) field.disabled = field.dataset.for !== fields.encryption.value;
    fields.again.setCustomValidity(fields.again.value === fields.passphrase.value ? "" : "The passphrases differ.");
    $("#export-problem").textContent = "";
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    $("#download").disabled = true;
    try {
      const response = await request("export", {}, { method: "POST", body: new URLSearchParams(new FormData(form)) });
      const link = document.createElement("a");
      link.download = decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]);
      link.href = URL.createObjectURL(await response.blob());
      link.click();
      setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
      fields.passphrase.value = fields.again.value = "";
      dialog.close();
    } catch (error) {
      $("#export-problem").textContent = error.message;
    }
    $("#download").disabled = false;
  };
}

addEventListener("DOMContentLoaded", () => {
  const showMenu = (isOpen) => document.body.classList.toggle("menu-open", isOpen);
  $("#menu").onclick = () => showMenu(true) && $("#close-menu").focus();
  $("#close-menu").onclick = () => showMenu(false) || $("#menu").focus();
  $(".projects [aria-current]")?.scrollIntoView({ block: "nearest" });
  if ($("#messages")) pageThrough($("#messages"));
  if ($("#export")) offerExport($("#export"));
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") showMenu(false);
    if (!isShortcut(event) || !["/", "x"].includes(event.key)) return;
    event.preventDefault();
    if (event.key === "x") $("#export")?.showModal();
    else showMenu(true) && $("#search").select();
  });
});
