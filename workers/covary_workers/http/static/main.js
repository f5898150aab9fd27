// Polls the pipeline, and shows when contact is lost.

import { Failure, get, token } from "./api.js";
import { followCampaigns, offerCampaigns } from "./campaigns.js";
import { showExamples, showHistory } from "./charts.js";
import { offerDetails } from "./details.js";
import { $, el, fill } from "./dom.js";
import { offerToExplain } from "./explain.js";
import { followFlagged, offerFlagged } from "./flagged.js";
import { clock } from "./format.js";
import { showHeadlines, showState } from "./headlines.js";
import { showLists } from "./lists.js";
import { fetchOverrides, offerOverrides, showOverrides } from "./overrides.js";
import { followReview, offerReview } from "./review.js";
import { showTables } from "./tables.js";

const POLL_MS = 1000;
// The charts' span is kept in the URL's fragment, so that a link can choose it.
const SPANS = {
  "#5m": { title: "5 min", seconds: 300 },
  "#1h": { title: "1 h", seconds: 3600 },
  "#24h": { title: "24 h", seconds: 86400 },
  "#all": { title: "All" },
  "#examples": { title: "By example", byExample: true },
};

let usualSpan = "#1h";
let heardAt = null;
let timer;
let turn = 0;

const span = () => SPANS[location.hash] ?? SPANS[usualSpan];

async function poll() {
  clearTimeout(timer);
  const mine = ++turn; // a click starts a new poll, and this one must then give way
  const { seconds } = span();
  const history = `api/history?points=300${seconds ? `&seconds=${seconds}` : ""}`;
  try {
    const replies = await Promise.all(["api/status", history, "api/examples"].map((it) => get(it)));
    await fetchOverrides(...replies);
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
  followCampaigns(status);
  showLists(status, examples);
  showOverrides();
  followFlagged(status);
  followReview(status);
  // A note marks a feed that is played back, not live, so chart it by example, not by time.
  usualSpan = status.runtime.note ? "#examples" : "#1h";
  for (const button of $("spans").children) button.ariaPressed = SPANS[button.value] === span();
  showHistory(status, history, span().byExample);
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

for (const [hash, { title }] of Object.entries(SPANS)) {
  const button = el("button", title);
  button.value = hash;
  button.addEventListener("click", () => location.replace(hash));
  $("spans").append(button);
}
addEventListener("hashchange", poll);

offerCampaigns();
offerToExplain();
offerDetails();
offerFlagged();
offerReview();
offerOverrides();
poll();
