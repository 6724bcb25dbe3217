// Redraws the page from status.json every second. Text from the feed only ever goes into textContent.
"use strict";

const VERDICTS = ["unique", "duplicate", "dead-letter"];
const RATE_SECONDS = 10;

const byId = (id) => document.getElementById(id);
const sum = (items, pick) => items.reduce((total, item) => total + (pick(item) || 0), 0);
const all = (counts) => sum(VERDICTS, (verdict) => counts[verdict]);
const number = (value, digits = 0) => (value || 0).toLocaleString("en", { maximumFractionDigits: digits });
const percent = (share) => `${number(100 * share, 1)}%`;

function show(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${number(size / 1024 ** power, 1)} ${["B", "KB", "MB", "GB", "TB"][power]}`;
}

function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) || [1, "s"];
  return `${Math.max(0, Math.floor(seconds / size))} ${unit}`;
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

// The time of day, in the reader's zone, with the date unless it is today.
function moment(seconds) {
  const date = new Date(seconds * 1000);
  const day = date.toDateString() === new Date().toDateString() ? {} : { day: "numeric", month: "short" };
  const year = date.getFullYear() === new Date().getFullYear() ? {} : { year: "numeric" };
  return date.toLocaleString("en-GB", { ...year, ...day, hour: "2-digit", minute: "2-digit" });
}

function firstReport(outlet, seconds) {
  const parts = [seconds !== null && `at ${moment(seconds)}`, outlet && `by ${outlet}`].filter(Boolean);
  return parts.length ? `first ${parts.join(" ")}` : "";
}

// A row goes by its title, or by its id when titles are hidden.
function nameCell(row, ...details) {
  const detail = [row.scope, row.title && row.id, ...details].filter(Boolean).join(" · ");
  const name = row.title || row.id;
  const cell = element("td", "", element("div", "name", name), element("div", "name quiet", detail));
  cell.title = `${name}\n${detail}`;
  return cell;
}

function storyCells(story, period) {
  const activity = story.recent_messages < story.messages && `${number(story.recent_messages)} in the past ${period}`;
  const outlets = story.outlets ? number(story.outlets) + (story.has_more_outlets ? "+" : "") : "–";
  const first = firstReport(story.first_outlet, story.first_time);
  // An id is often a long URL, so it comes last, where it may be cut off.
  const name = nameCell({ ...story, id: story.title ? "" : story.id }, first, activity, story.title && story.id);
  name.title += `\nstory ${story.story}`;
  return [name, element("td", "number", number(story.copies)), element("td", "number", outlets)];
}

function copyCells(copy, now) {
  const name = nameCell(copy, `copies ${copy.duplicate_of}`, `${duration(now - copy.time)} ago`);
  name.append(element("div", "quiet narrow-only", copy.reason));
  const similarity = copy.similarity === null ? "" : percent(copy.similarity);
  return [name, element("td", "reason", copy.reason), element("td", "number", similarity)];
}

function fillScopes(scopes) {
  const select = byId("scope");
  const chosen = select.value;
  const names = chosen && !scopes.includes(chosen) ? [...scopes, chosen] : scopes;
  byId("scope-choice").hidden = !names.length;
  const listed = [...select.options].slice(1).map((option) => option.value);
  if (JSON.stringify(listed) === JSON.stringify(names)) return; // Rebuilding the list would close it.
  select.replaceChildren(select.options[0], ...names.map((name) => new Option(name, name)));
  select.value = chosen;
  byId("known-scopes").replaceChildren(...names.map((name) => new Option(name, name)));
}

function fillTable(id, rows, cellsOf) {
  const body = byId(id);
  if (getSelection().containsNode(body, true) && !getSelection().isCollapsed) return; // Someone is copying an id.
  body.replaceChildren(...rows.map((row) => element("tr", "", ...cellsOf(row))));
  if (!rows.length) body.append(element("tr", "", element("td", "quiet", "None yet")));
}

function drawChart(history) {
  const chart = byId("chart");
  const peak = Math.max(...history.map(all));
  const bars = [];
  history.forEach((counts, second) => {
    let top = 1;
    for (const verdict of VERDICTS.filter((each) => counts[each])) {
      const bar = document.createElementNS(chart.namespaceURI, "rect");
      const height = counts[verdict] / peak;
      top -= height;
      const shape = { x: second, y: top, width: 0.85, height, class: verdict };
      for (const [name, value] of Object.entries(shape)) bar.setAttribute(name, value);
      bars.push(bar);
    }
  });
  chart.setAttribute("viewBox", `0 0 ${history.length} 1`);
  chart.replaceChildren(...bars);
  show("peak", `${number(peak)} a second`);
}

function showState(state, problem) {
  show("state", state);
  byId("state").classList.toggle("ready", !problem);
  show("problem", problem || "");
  byId("problem").hidden = !problem;
}

function draw(status) {
  const { shards, totals, history } = status;
  const uptime = status.now - status.started;
  const remaining = sum(shards, (shard) => shard.restore_remaining);
  const progress = status.problem === "restoring" ? `, ${number(remaining)} changelog records to go` : "";
  const states = shards.map(({ shard, state }) => (shards.length > 1 ? `shard ${shard}: ${state}` : state));
  showState(states.join(", ") || "starting", status.problem && `Not ready: ${status.problem}${progress}`);
  show("about", `app ${status.app_id} · ${status.method} · version ${status.version} · up ${duration(uptime)}`);

  const seconds = Math.min(RATE_SECONDS, Math.max(1, Math.floor(status.now) - Math.floor(status.started)));
  const rate = sum(history.slice(-seconds), all) / seconds;
  show("rate", number(rate, rate < 10 ? 1 : 0));
  show("total", `${number(all(totals))} since start`);
  show("share", all(totals) ? percent((totals.duplicate || 0) / all(totals)) : "–");
  show("duplicates", `${number(totals.duplicate)} since start`);
  show("lag", number(sum(shards, (shard) => shard.lag)));
  show("last-commit", status.last_commit ? `last commit ${duration(status.now - status.last_commit)} ago` : "no commit yet");
  show("dead-letters", number(totals["dead-letter"]));
  show("documents", number(sum(shards, (shard) => shard.documents)));
  const memory = sum(shards, (shard) => shard.memory_bytes);
  const disk = sum(shards, (shard) => shard.disk_bytes);
  show("size", `${bytes(memory)} memory\n${disk ? `${bytes(disk)} disk` : "not yet flushed"}`);

  drawChart(history);
  fillScopes(status.scopes);
  fillTable("stories-past-hour", status.stories_past_hour, (story) => storyCells(story, "hour"));
  fillTable("stories", status.stories, (story) => storyCells(story, "day"));
  fillTable("copies", status.copies, (copy) => copyCells(copy, status.now));
  document.dispatchEvent(new CustomEvent("status", { detail: status }));
  byId("titles-hidden").hidden = status.shows_titles;
}

async function refresh() {
  try {
    const scope = byId("scope").value;
    const query = scope ? `?${new URLSearchParams({ scope })}` : "";
    const response = await fetch(`status.json${query}`, { signal: AbortSignal.timeout(10000) });
    draw(await response.json());
  } catch {
    showState("unreachable", "The service is not answering. These are the last figures that it gave.");
  }
  setTimeout(refresh, 1000);
}

// By then search.js is listening too.
document.addEventListener("DOMContentLoaded", refresh);
