// The dialog in which a URL can be read and copied whole, with what Covary said of it.

import { get } from "./api.js";
import { $, el, fill, inert, spelled } from "./dom.js";
import { story } from "./lookup.js";

let shown = "";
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
  const mine = ++turn;
  setText(text);
  fill($("story"), el("p.empty", "Looking it up…"));
  if (!$("details").open) $("details").showModal();
  // The lists cut a very long URL short, but its example is stored whole.
  const query = text.endsWith("…") ? (id ?? text) : text;
  try {
    const found = await get(`api/lookup?${new URLSearchParams({ query })}`, 120);
    if (mine !== turn) return;
    const named = found.predictions.find((it) => it.id === query);
    if (named?.url) setText(named.url);
    fill($("story"), story(found));
  } catch (error) {
    if (mine === turn) fill($("story"), el("p.empty.bad", spelled(`Not read: ${error.message}`)));
  }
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
  $("copy").addEventListener("click", copy);
  $("close").addEventListener("click", () => $("details").close());
  $("details").addEventListener("close", () => {
    fill($("copied"));
    document.querySelector(".opened")?.classList.remove("opened");
  });
}
