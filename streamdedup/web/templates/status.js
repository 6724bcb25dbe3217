// Redraws the page from status.json every two seconds. Text from the feed only ever goes into textContent.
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
  const heading = element("div", "", name);
  heading.dir = "auto";
  return element("td", "", heading, element("div", "quiet", detail));
}

function storyCells(story, period) {
  const activity = story.recent_messages < story.messages && `${number(story.recent_messages)} in that ${period}`;
  const name = nameCell({ ...story, id: story.title ? "" : story.id }, firstReport(story.first_outlet, story.first_time), activity);
  return [name, element("td", "number", number(story.copies)), element("td", "number", story.outlets ? number(story.outlets) : "–")];
}

function copyCells(copy) {
  const name = nameCell(copy, `copies ${copy.duplicate_of}`, copy.time !== null && moment(copy.time));
  return [name, element("td", "number", copy.similarity === null ? "" : percent(copy.similarity))];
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
}

// A table is redrawn only when its rows change, so that an id in it can be selected and copied.
function fillTable(id, rows, cellsOf, whenEmpty) {
  const body = byId(id);
  const drawn = JSON.stringify([rows, whenEmpty]);
  if (body.drawn === drawn) return;
  body.drawn = drawn;
  body.replaceChildren(...rows.map((row) => element("tr", "", ...cellsOf(row))));
  if (!rows.length) body.append(element("tr", "", element("td", "quiet", whenEmpty)));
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
  show("peak", `at most ${number(peak)} a second`);
}

function showState(state, problem) {
  show("state", state);
  byId("state").className = problem ? "tag problem" : "tag good";
  show("problem", problem || "");
  byId("problem").hidden = !problem;
}

function draw(status) {
  const { shards, totals, history } = status;
  const uptime = status.now - status.started;
  const remaining = sum(shards, (shard) => shard.restore_remaining);
  const progress = status.problem === "restoring" ? `, ${number(remaining)} changelog records to go` : "";
  const states = shards.map(({ shard, state }) => (shards.length > 1 ? `shard ${shard}: ${state}` : state));
  if (status.is_blocked) showState("blocked", `The feed is held up:\n${status.problem.replaceAll("; retrying; ", "; retrying\n")}`);
  else showState(states.join(", ") || "starting", status.problem && `Not ready: ${status.problem}${progress}`);
  byId("standby").hidden = status.problem || !status.holds_index || !shards.every(({ state }) => state === "standby");
  show("about", `app ${status.app_id} · ${status.method} · version ${status.version} · up ${duration(uptime)}`);

  const seconds = Math.min(RATE_SECONDS, Math.max(1, Math.floor(status.now) - Math.floor(status.started)));
  const rate = sum(history.slice(-seconds), all) / seconds;
  show("rate", number(rate, rate < 10 ? 1 : 0));
  show("total", `${number(all(totals))} since start`);
  show("share", all(totals) ? percent((totals.duplicate || 0) / all(totals)) : "–");
  show("duplicates", `${number(totals.duplicate)} since start`);
  const isLagKnown = shards.length && shards.every((shard) => shard.is_lag_known);
  show("lag", isLagKnown ? number(sum(shards, (shard) => shard.lag)) : "unknown");
  show("last-commit", status.last_commit ? `last commit ${duration(status.now - status.last_commit)} ago` : "no commit yet");
  show("dead-letters", number(totals["dead-letter"]));
  show("documents", number(sum(shards, (shard) => shard.documents)));
  const memory = sum(shards, (shard) => shard.memory_bytes);
  const disk = sum(shards, (shard) => shard.disk_bytes);
  show("size", `${bytes(memory)} memory\n${disk ? `${bytes(disk)} disk` : "not yet flushed"}`);

  drawChart(history);
  fillScopes(status.scopes);
  const none = status.holds_index ? "None yet" : "This process holds no index; see the owner's page.";
  fillTable("stories-past-hour", status.stories_past_hour, (story) => storyCells(story, "hour"), none);
  fillTable("stories", status.stories, (story) => storyCells(story, "day"), none);
  fillTable("copies", status.copies, copyCells, none);
  byId("titles-hidden").hidden = status.shows_titles;
  byId("no-console").hidden = Boolean(status.api);
  // Behind a proxy, this page cannot know the console's address.
  byId("console").hidden = !status.api || location.protocol !== "http:" || location.pathname !== "/";
  if (status.api) byId("console").href = `http://${location.hostname}:${status.api.port}/`;
}

let timer;
let latestRequest = 0;

async function refresh() {
  const request = ++latestRequest;
  clearTimeout(timer);
  const scope = byId("scope").value;
  const query = scope ? `?${new URLSearchParams({ scope })}` : "";
  const status = await fetch(`status.json${query}`, { signal: AbortSignal.timeout(10000) })
    .then((response) => response.json())
    .catch(() => null);
  if (request !== latestRequest) return; // Another scope was chosen meanwhile.
  timer = setTimeout(refresh, 2000);
  if (status) draw(status);
  else showState("unreachable", "The service is not answering. These are the last figures that it gave.");
}

byId("scope").addEventListener("change", refresh);
refresh();
