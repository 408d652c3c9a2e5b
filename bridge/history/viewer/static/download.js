// The export dialog. It opens with the safe choices every time, and closing it in any way cancels the export.
"use strict";

const PROGRESS_POLL_MS = 300;

function offerExport(dialog) {
  const form = $("form", dialog), fields = form.elements;
  let running; // the AbortController of the export under way

  function showFields() {
    for (const field of $$("[data-for]", form)) field.disabled = field.dataset.for !== fields.encryption.value;
    fields.again.setCustomValidity(fields.again.value === fields.passphrase.value ? "" : "The passphrases differ.");
    $("#export-problem").textContent = "";
  }

  function setRunning(controller) {
    running = controller;
    for (const part of [...$$("fieldset", form), $("#download")]) part.disabled = Boolean(running);
    dialog.closedBy = running ? "closerequest" : "any"; // a tap outside closes it, but never stops an export
    $("#export-progress").hidden = !running;
    showProgress({ doing: "Starting", share: null });
  }

  function showProgress({ doing, share }) {
    $("#export-progress span").textContent = doing;
    if (share === null) $("#export-progress progress").removeAttribute("value");
    else $("#export-progress progress").value = share;
  }

  function reset() {
    running?.abort();
    setRunning(undefined);
    form.reset();
    showFields();
  }

  function open() {
    reset();
    dialog.showModal();
  }

  function close() {
    reset(); // at once, since the dialog's own "close" event comes a frame later
    dialog.close();
  }

  async function watchProgress(job, controller) {
    while (running === controller) {
      await new Promise((resolve) => setTimeout(resolve, PROGRESS_POLL_MS));
      const progress = await request("progress", { job }).then((response) => response.json()).catch(() => null);
      if (progress && running === controller) showProgress(progress);
    }
  }

  async function download() {
    const body = new URLSearchParams(new FormData(form)), controller = new AbortController(), job = crypto.randomUUID();
    setRunning(controller);
    $("#export-progress").focus(); // not Cancel, which a second Enter would press
    watchProgress(job, controller);
    try {
      const response = await request("export", { job }, { method: "POST", body, signal: controller.signal });
      const file = await response.blob();
      if (controller.signal.aborted) return;
      saveFile(file, decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]));
      close();
    } catch (error) {
      if (controller.signal.aborted) return;
      setRunning(undefined);
      showError($("#export-problem"), error);
      $("#download").focus();
    }
  }

  $("#open-export").onclick = open;
  $("#cancel-export").onclick = dialog.oncancel = close;
  addEventListener("pagehide", close);
  addEventListener("keydown", (event) => {
    if (event.key !== "x" || !isShortcut(event)) return;
    event.preventDefault();
    open();
  });
  form.oninput = showFields;
  form.onsubmit = (event) => {
    event.preventDefault();
    download();
  };
}

function saveFile(blob, name) {
  const link = Object.assign(document.createElement("a"), { download: name, href: URL.createObjectURL(blob) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

offerExport($("#export"));
