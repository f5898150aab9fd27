// The dialog in which a URL can be read and copied whole, with what Covary said of it.

import { get } from "./api.js";
import { $, el, fill, inert, spelled } from "./dom.js";
import { SOURCE, label, limits, oneAtATime } from "./judge.js";
import { story } from "./lookup.js";

const NO_URL = /[…*]$|^[\da-f.:]+\/\d+$/; // it is cut short, or an override's prefix or range

let shown = "";
let subject = null; // as it was looked up, with this source's `own` label
let undo = "retract";
let turn = 0;

/** A button that opens the dialog. `id` is that of an example with this URL. */
export function opener(text, id) {
  const button = el("button.opener", inert(text));
  button.type = "button";
  button.dataset.text = encodeURIComponent(text);
  if (id != null) button.dataset.id = encodeURIComponent(id);
  return button;
}

export async function showDetails(text, id) {
  setText(text);
  [subject, undo] = [null, "retract"];
  $("judging").hidden = true;
  $("label-note").value = "";
  fill($("judged"));
  fill($("story"), el("p.empty", "Looking it up…"));
  if (!$("details").open) $("details").showModal();
  // The lists cut a very long URL short, but its example is stored whole.
  await lookUp(text.endsWith("…") ? (id ?? text) : text);
}

async function lookUp(query) {
  const mine = ++turn;
  try {
    const found = await get(`api/lookup?${new URLSearchParams({ query })}`, 120);
    if (mine !== turn) return;
    const named = found.predictions.find((it) => it.id === query);
    if (named?.url) setText(named.url);
    const own = found.labels.find((it) => it.source === SOURCE && /url|id/.test(it.scope));
    subject = { query, id: named && !named.url && named.id, own: ["good", "bad"][own?.label] };
    $("judging").hidden = !found.total && (!/[.:]/.test(shown) || NO_URL.test(shown));
    $("label-undo").ariaDisabled = !subject.own;
    fill($("story"), story(found));
  } catch (error) {
    if (mine === turn) fill($("story"), el("p.empty.bad", spelled(`Not read: ${error.message}`)));
  }
}

async function judge(asked) {
  const { query, id, own } = subject;
  if (asked === "undo" && !own) return;
  const [action, mine] = [asked === "undo" ? undo : asked, turn];
  const receipt = await label(action, id ? [] : [shown], $("label-note").value, id ? [id] : []);
  if (mine !== turn) return;
  undo = (asked !== "undo" && own !== asked && own) || "retract";
  fill($("judged"), asked === "undo" ? "Undone." : [`Labelled ${action}.`, limits(receipt)]);
  await lookUp(query);
}

function setText(text) {
  shown = text;
  fill($("whole"), inert(text));
  fill(
    $("whole-note"),
    text.endsWith("…") && "This is cut short at the “…”, until a snapshot holds its example. ",
    spelled(text) !== text && "It holds invisible characters, shown as \\u{…}. Copy keeps them.",
  );
}

/** Not by navigator.clipboard, which a page on plain HTTP lacks. */
function copy() {
  const put = (event) => {
    event.clipboardData.setData("text/plain", shown);
    event.preventDefault();
  };
  getSelection().selectAllChildren($("whole"));
  document.addEventListener("copy", put);
  fill($("copied"), document.execCommand("copy") ? "Copied" : "The browser refused to copy");
  document.removeEventListener("copy", put);
}

export function offerDetails() {
  document.addEventListener("click", ({ target }) => {
    const button = target.closest(".opener");
    if (!button) return;
    button.classList.add("opened"); // its list waits, so that the focus can come back
    const { text, id } = button.dataset;
    showDetails(decodeURIComponent(text), id && decodeURIComponent(id));
  });
  for (const action of ["bad", "good", "undo"]) {
    const run = () => oneAtATime($("judging"), $("judged"), () => judge(action));
    $(`label-${action}`).addEventListener("click", run);
  }
  $("copy").addEventListener("click", copy);
  $("close").addEventListener("click", () => $("details").close());
  $("details").addEventListener("close", () => {
    fill($("copied"));
    document.querySelector(".opened")?.classList.remove("opened");
  });
}
