// An export's messages. All but the first page follow this script as text, which the browser skims rather than builds.
"use strict";

class EmbeddedSource {
  #firstPage = $("#messages").innerHTML;
  #pageSize = +$("#messages").dataset.page;
  #total = +$("#messages").dataset.total;
  #isRead = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));
  #texts = [];

  async page(start) {
    if (!start) return this.#firstPage;
    await this.#isRead;
    const page = $(`#page-${start}`);
    if (!page) throw new Error("This file has been cut short. Export the chat again.");
    return page.textContent;
  }

  everything() {
    return this.#firstPage + $$("noscript").map((page) => page.textContent).join("");
  }

  async count(query) {
    const pattern = patternFor(query), counts = [];
    for (let start = 0; start < this.#total; start += this.#pageSize) {
      const texts = await (this.#texts[start] ??= this.#findableTexts(start));
      texts.forEach((regions, at) => {
        const count = regions.reduce((sum, text) => sum + (text.match(pattern)?.length ?? 0), 0);
        if (count) counts.push([start + at, count]);
      });
    }
    return counts;
  }

  async #findableTexts(start) {
    if (start) await new Promise((resolve) => setTimeout(resolve)); // the page stays alive through a long chat
    return [...parseHtml(await this.page(start)).children].map(findableTexts);
  }
}

{
  const source = new EmbeddedSource();
  localizeTimes(document);
  openChat(source, new Address("hash")).then(({ messages }) => {
    addEventListener("beforeprint", () => messages.end - messages.first < messages.total && messages.replace(source.everything()));
  });
}
