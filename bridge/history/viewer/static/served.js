// A chat that comes from the server, and follows its agent while that runs.
"use strict";

const POLL_MS = 1500;
const POLL_BACKOFF = 5; // times the last poll's duration, so that a huge chat does not keep the machine busy

function servedSource(id) {
  return {
    page: async (start) => (await request("messages", { id, start })).text(),
    whole: async (at) => (await request("message", { id, at })).text(),
    count: async (q) => (await request("matches", { id, q })).json(),
  };
}

/** Ask for news now and then. A reader at the end is carried along, and any other is left in peace. */
function followChat({ messages, reader, finder }) {
  const { dataset } = messages.list, sent = new Map();

  async function catchUp() {
    const response = await request("changes", { id: dataset.id, version: dataset.version });
    if (response.status === 204) return;
    const news = parseHtml(await response.text()), { total, version, digests } = $("#messages", news).dataset;
    const [before, after] = [dataset.digests, digests].map((each) => each.split(" "));
    const isFollowing = reader.isAtBottom && !reader.isReplaying;
    for (const part of $$("[data-live]", news).filter((each) => sent.get(each.id) !== each.outerHTML)) {
      sent.set(part.id, part.outerHTML);
      localizeTimes(part);
      $(`#${part.id}`).replaceWith(part);
    }
    const title = $("#heading h1").textContent;
    document.title = `${title} · cursor-bridge`;
    $(".projects [aria-current] span")?.replaceChildren(title);
    await messages.update(+total, (start) => before[start / messages.pageSize] !== after[start / messages.pageSize]);
    Object.assign(dataset, { version, digests });
    if (isFollowing) await reader.showEnd();
    await finder.recount();
  }

  async function poll() {
    const began = performance.now();
    if (!document.hidden) await reporting(catchUp);
    setTimeout(poll, Math.max(POLL_MS, POLL_BACKOFF * Math.min(6000, performance.now() - began)));
  }

  setTimeout(poll, POLL_MS);
}

openChat(servedSource($("#messages").dataset.id), address).then(followChat);
