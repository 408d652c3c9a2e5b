// Times and days in the reader's own zone, which only the browser knows.
"use strict";

const TIME_FORMS = {
  full: { dateStyle: "medium", timeStyle: "short" },
  moment: { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" },
  clock: { timeStyle: "short" },
  day: { month: "short", day: "numeric" },
  year: { year: "numeric" },
  date: { dateStyle: "full" },
};
const OLD_FORMS = { day: "year", moment: "full" }; // for a time so old that its month alone would mislead
const timeFormats = {};

function formatTime(at, form) {
  if (Date.now() - at > 330 * 864e5) form = OLD_FORMS[form] ?? form;
  return (timeFormats[form] ??= new Intl.DateTimeFormat(undefined, TIME_FORMS[form])).format(at);
}

function localizeTimes(root) {
  for (const time of $$("time", root)) {
    const at = new Date(time.dateTime);
    time.textContent = formatTime(at, time.dataset.form);
    time.title = formatTime(at, "full");
  }
  for (const tooltip of $$("title[data-time]", root)) {
    tooltip.append(`, ${formatTime(new Date(tooltip.dataset.time), "full")}`);
  }
}

/** Put the date above the first of these messages, and above each that begins another day. */
function markDays(messages) {
  let previous;
  for (const message of messages) {
    const time = $(":scope > header time", message), day = time && new Date(time.dateTime).toDateString();
    $(":scope > .day", message)?.remove();
    if (!day || day === previous) continue;
    const textContent = formatTime(new Date(time.dateTime), "date");
    message.append(Object.assign(document.createElement("p"), { className: "day", textContent }));
    previous = day;
  }
}
