// The search box. It asks the API directly, with the API's token, because the metrics port has no login.
// It uses status.js's helpers, and like that file it puts text from the feed only into text nodes.
"use strict";

// An id is looked up in the query string, which proxies log, so anything longer is taken for a text.
const LONGEST_ID = 200;
const LONGEST_URL = 2000;
let latestStatus = null;
let latestSearch = 0;

document.addEventListener("status", ({ detail: status }) => {
  latestStatus = status;
  byId("search").hidden = !status.api;
  byId("token").hidden = !status.api?.needs_token;
  byId("question-scope").hidden = !status.api?.needs_scope;
});

// Returns the API's answer, or null if it has none such. Throws an Error that can be shown for any other refusal.
async function ask(path, parameters = {}, body = undefined) {
  const url = new URL(`${location.protocol}//${location.hostname}:${latestStatus.api.port}/v1/${path}`);
  const scope = byId("question-scope").value.trim();
  url.search = new URLSearchParams(scope ? { ...parameters, scope } : parameters);
  const token = byId("token").value.trim();
  if (/[^!-~]/.test(token)) throw new Error("A token has only ASCII characters, and no spaces.");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  let response;
  try {
    response = await fetch(url, { method: body ? "POST" : "GET", headers, body, signal: AbortSignal.timeout(30000) });
  } catch {
    throw new Error(`The API does not answer this browser at ${url.origin}. Forward that port too, or see --api-host.`);
  }
  if (response.status === 404) return null;
  if (response.status === 401) throw new Error("The API needs its token. Enter it beside the search box.");
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.message);
  return answer;
}

const counted = (count, one, many) => `${number(count)} ${count === 1 ? one : many}`;
const located = (id, source) => (source ? `${id} (${source})` : id);

function describeStory(record) {
  const { first } = record;
  const figures = [
    counted(record.copies, "copy", "copies"),
    counted(record.outlets, "outlet", "outlets"),
    firstReport(first.outlet, first.time === null ? null : first.time / 1000),
  ];
  return [
    ["Title", latestStatus.shows_titles && record.title],
    ["Coverage", figures.filter(Boolean).join(", ")],
    ["First report", located(first.id, first.source)],
  ];
}

async function storyRows({ story, version }) {
  const record = await ask(`stories/${encodeURIComponent(story)}`);
  return [["Story", `${story}, version ${version}`], ...(record ? describeStory(record) : [])];
}

async function documentRows(found) {
  const time = found.time === null ? "" : `, dated ${moment(found.time / 1000)}`;
  return [["Verdict", "delivered as unique"], ["Document", located(found.id, found.source) + time], ...(await storyRows(found))];
}

async function verdictRows(verdict) {
  const original = verdict.duplicate_of ?? verdict.updates;
  const alike = verdict.similarity === null ? "" : `, ${percent(verdict.similarity)} alike`;
  const rows = [["Verdict", verdict.updates === null ? verdict.verdict : "unique, as an update"], ["Why", verdict.reason]];
  if (original !== null) rows.push(["Original", located(original, verdict.original_source) + alike]);
  else if (verdict.nearest !== null) rows.push(["Nearest", verdict.nearest + alike]);
  const joinsStory = original !== null || verdict.version > 1;
  return joinsStory ? [...rows, ...(await storyRows(verdict))] : rows;
}

// One short line may be an id, a URL, a story's id or a headline, so each is tried in turn.
async function search(question) {
  if (question.startsWith("{")) return verdictRows(await ask("check", {}, question));
  const isUrl = /^https?:\/\/\S+$/.test(question) && question.length <= LONGEST_URL;
  const mayBeId = isUrl || (question.length <= LONGEST_ID && !question.includes("\n"));
  if (mayBeId) {
    const found = await ask("documents", { id: question });
    if (found) return documentRows(found);
    const record = /^[0-9a-f]{16}$/.test(question) && (await ask(`stories/${question}`));
    if (record) return [["Story", record.story], ...describeStory(record)];
  }
  const notFound = "No delivered document has this id or URL. Duplicates are not indexed: `streamdedup explain` finds those.";
  if (isUrl) return [["Not found", notFound]];
  const rows = await verdictRows(await ask("check", { format: "text" }, question));
  const looksLikeId = mayBeId && /^[!-~]+$/.test(question);
  if (!looksLikeId) return rows;
  const [[, verdict], ...details] = rows;
  return [["Not found", notFound], ["As a text", verdict], ...details];
}

function showAnswer(rows) {
  const filled = rows.filter(([, value]) => value);
  byId("answer").replaceChildren(...filled.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]));
}

byId("search-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const question = byId("question").value.trim();
  if (!question) return;
  const thisSearch = ++latestSearch;
  showAnswer([["Asking", "…"]]);
  const rows = await search(question).catch((error) => [["No answer", error.message]]);
  if (thisSearch === latestSearch) showAnswer(rows); // A slow answer must not replace a later one.
});

byId("question").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    byId("search-form").requestSubmit();
  }
});
