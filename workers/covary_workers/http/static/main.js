// Polls the pipeline, and is plain about it when that fails.

import { Failure, get, token } from "./api.js";
import { showExamples, showHistory } from "./charts.js";
import { $, el, fill } from "./dom.js";
import { offerToExplain } from "./explain.js";
import { clock } from "./format.js";
import { showHeadlines, showState } from "./headlines.js";
import { showLists, showTables } from "./tables.js";

const POLL_MS = 1000;
const SPANS = { "5 min": 300, "1 h": 3600, "24 h": 86400, All: null };

let span = "1 h";
let heardAt = null;
let timer;
let turn = 0;

async function poll() {
  clearTimeout(timer);
  const mine = ++turn; // a click starts a new poll, and this one must then give way
  const history = `api/history?points=300${SPANS[span] ? `&seconds=${SPANS[span]}` : ""}`;
  try {
    const replies = await Promise.all(["api/status", history, "api/examples"].map(get));
    if (mine !== turn) return;
    show(...replies);
  } catch (error) {
    if (mine !== turn) return;
    if (error.status === 401) return askForToken();
    showFailure(error);
  }
  timer = setTimeout(poll, POLL_MS);
}

function show(status, history, examples) {
  heardAt = Date.now() / 1000;
  setContact("live");
  showHeadlines(status);
  showTables(status);
  showLists(status, examples);
  showHistory(status, history);
  showExamples(status, examples);
}

function showFailure(error) {
  if (!(error instanceof Failure)) console.error(error);
  if (error.status === 503 && !heardAt) {
    setContact("connecting");
    showState("Starting", "warn");
    return;
  }
  setContact("lost");
  showState("No contact", "bad");
  const age = heardAt ? `These figures are from ${clock(heardAt)}.` : "Nothing has been heard yet.";
  fill(
    $("contact"),
    el("b", "Lost contact with the pipeline"),
    el("span", `${age} Trying again (${error.message}).`),
  );
}

function setContact(contact) {
  document.body.dataset.contact = contact;
  $("contact").hidden = contact !== "lost";
  $("login").hidden = contact !== "locked";
}

function askForToken() {
  $("login-problem").textContent = token.get() ? "That token was refused." : "";
  token.forget();
  setContact("locked");
  showState("Locked", "quiet");
  $("token").focus();
}

$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set($("token").value.trim());
  $("token").value = "";
  poll();
});

for (const name of Object.keys(SPANS)) {
  const button = el("button", name);
  button.ariaPressed = name === span;
  button.addEventListener("click", () => {
    span = name;
    for (const each of $("spans").children) each.ariaPressed = each === button;
    poll();
  });
  $("spans").append(button);
}

offerToExplain();
poll();
