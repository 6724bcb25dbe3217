// The console's keys, local times and corrections. Every page can be read without this script.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const search = document.querySelector(".search textarea");

for (const time of all("time")) {
  const date = new Date(time.dateTime);
  const year = date.getFullYear() === new Date().getFullYear() ? {} : { year: "numeric" };
  const parts = { ...year, month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  if (!isNaN(date)) time.textContent = date.toLocaleString(document.documentElement.lang, parts);
}
// A day in a filter is a day where the reader is.
for (const zone of all("input[name=zone]")) zone.value = Intl.DateTimeFormat().resolvedOptions().timeZone;

document.querySelector(".search select")?.addEventListener("change", ({ target }) => {
  if (search.value) return target.form.requestSubmit();
  const url = new URL(target.dataset.page, location);
  if (target.value) url.searchParams.set("scope", target.value);
  location.assign(url);
});

search?.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    search.form.requestSubmit();
  }
});

function move(step) {
  const items = all(".item");
  const next = items[items.indexOf(document.activeElement.closest(".item")) + step];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: next.matches(".card") ? "start" : "nearest" });
}

async function correct(panel, button) {
  const output = panel.querySelector("output");
  const message = JSON.parse(panel.dataset.message);
  output.className = "";
  output.value = panel.dataset.saving;
  try {
    const body = JSON.stringify({ ...message, verdict: button.value });
    const response = await (button.value
      ? fetch("v1/corrections", { method: "POST", headers: { "Content-Type": "application/json" }, body })
      : fetch(`v1/corrections?${new URLSearchParams(message)}`, { method: "DELETE" }));
    const answer = await response.json();
    if (!response.ok) throw new Error(answer.message);
    output.value = answer.applied ? button.dataset.done : panel.dataset.queued;
    for (const each of all("[aria-pressed]", panel)) each.ariaPressed = each === button;
    panel.querySelector("[data-key=z]").hidden = !button.value;
  } catch (error) {
    output.className = "problem";
    output.value = `${panel.dataset.failed} ${error.message}`;
    panel.closest(".item").focus(); // The reader may have moved on, and must not miss this.
  }
}

// One request at a time, so that a quick undo cannot overtake its correction.
let sending = Promise.resolve();
let lastAnswered = null;
for (const panel of all(".judging")) {
  for (const button of all("button", panel)) {
    button.addEventListener("click", () => {
      sending = sending.then(() => correct(panel, button));
      lastAnswered = panel.closest(".item");
      lastAnswered.focus({ preventScroll: Boolean(button.value) });
      if (button.value && panel.closest("[data-starts-focused]")) move(1);
    });
  }
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.matches("input, textarea, select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const item = document.activeElement.closest(".item");
  const button = `button[data-key="${CSS.escape(event.key)}"]`;
  if (event.key === "/") {
    search?.focus();
    search?.select();
  } else if (event.key === "j" || event.key === "k") move(event.key === "j" ? 1 : -1);
  else if (event.key === "Enter" && event.target === item) (item.querySelector("[data-open]") ?? item.querySelector("a"))?.click();
  else if (event.key === "e") for (const fold of all("details", item ?? document)) fold.open = !fold.open;
  else if (event.repeat) return; // A key that is held down must not answer a whole list.
  else if (event.key === "z") (item?.querySelector(`${button}:not([hidden])`) ?? lastAnswered?.querySelector(button))?.click();
  else if (item?.querySelector(button)) item.querySelector(button).click();
  else return document.querySelector(`a[data-key="${CSS.escape(event.key)}"]`)?.click();
  event.preventDefault();
});

document.querySelector("[data-starts-focused] .item, h1 ~ .card.item:has(.judging)")?.focus({ preventScroll: true });
